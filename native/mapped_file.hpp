// A read-only mapping of a file that someone else may truncate.
#pragma once

#include "cursor.hpp"

namespace stackpeek {

struct GuardedRegion;

// Pages that vanish from under the mapping read as zeros instead of raising SIGBUS.
class MappedFile {
  public:
    MappedFile(int descriptor, uint64_t size);
    ~MappedFile();
    MappedFile(const MappedFile&) = delete;
    MappedFile& operator=(const MappedFile&) = delete;

    [[nodiscard]] Bytes bytes() const { return {static_cast<const char*>(start_), size_}; }

    // Whether a read has met a vanished page. What was read since is not the file's content.
    [[nodiscard]] bool damaged() const;

  private:
    void* start_;
    uint64_t size_;
    GuardedRegion* guard_;
};

} // namespace stackpeek
