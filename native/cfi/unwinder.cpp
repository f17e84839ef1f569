#include "cfi/unwinder.hpp"

#include "cfi/expression.hpp"

namespace stackpeek::cfi {
namespace {

constexpr size_t kUsualFrames = 32;

Word apply(const Rule& rule, std::optional<uint64_t> cfa, const Registers& registers,
           const StackMemory& memory, uint64_t bias) {
    switch (rule.kind) {
    case Rule::Kind::at_offset:
        return memory.read(cfa.value_or(0) + rule.offset);
    case Rule::Kind::is_offset:
        return Word::of(cfa.value_or(0) + rule.offset);
    case Rule::Kind::in_register: {
        const Word word = registers.get(rule.source);
        return word ? Word::of(word.value + rule.offset) : word;
    }
    case Rule::Kind::is_expression:
        return evaluate(rule.expression, cfa, registers, memory, bias);
    case Rule::Kind::at_expression: {
        const Word address = evaluate(rule.expression, cfa, registers, memory, bias);
        return address ? memory.read(address.value) : address;
    }
    default:
        return {};
    }
}

} // namespace

void Unwinder::add_code(Range range, uint64_t bias, std::vector<FrameTable*> tables) {
    const std::scoped_lock lock(mutex_);
    recent_rules_ = {};
    auto old = code_by_end_.upper_bound(range.start);
    while (old != code_by_end_.end() && old->second.range.start < range.end) {
        Code& code = old->second;
        if (code.range.start < range.start) {
            code_by_end_.emplace(range.start,
                                 Code{{code.range.start, range.start}, code.bias, code.tables, {}});
        }
        code.range.start = range.end;
        old = code.range.end > range.end ? code_by_end_.end() : code_by_end_.erase(old);
    }
    code_by_end_.insert_or_assign(range.end, Code{range, bias, std::move(tables), {}});
}

Unwinder::Code* Unwinder::find_code(uint64_t address) {
    const auto found = code_by_end_.upper_bound(address);
    const bool known = found != code_by_end_.end() && found->second.range.contains(address);
    return known ? &found->second : nullptr;
}

const std::optional<Rules>& Unwinder::find_rules(Code& code, uint64_t address) {
    auto& recent = recent_rules_[(address ^ (address >> 8U)) % recent_rules_.size()];
    if (recent.first != address || recent.second == nullptr) {
        recent = {address, &read_rules(code, address)};
    }
    return *recent.second;
}

const std::optional<Rules>& Unwinder::read_rules(Code& code, uint64_t address) {
    if (const auto known = code.rules.find(address); known != code.rules.end()) {
        return known->second;
    }
    std::optional<Rules> rules;
    for (FrameTable* table : code.tables) {
        if (const std::optional<Fde> fde = table->find(address - code.bias)) {
            rules = rules_at(*fde, address - code.bias);
            break;
        }
    }
    return code.rules.emplace(address, std::move(rules)).first->second;
}

// Without a stack pointer, the frame pointer still shows where the function saved its old value.
Word Unwinder::frame_address(const Rules& rules, uint64_t bias, const StackMemory& memory,
                             const Registers& registers) const {
    const Word base = registers.get(convention_.frame_pointer);
    if (base && !registers.get(convention_.stack_pointer)) {
        for (const auto& [number, rule] : rules.changed) {
            if (number == convention_.frame_pointer && rule.kind == Rule::Kind::at_offset) {
                return Word::of(base.value - rule.offset);
            }
        }
    }
    return apply(rules.cfa, std::nullopt, registers, memory, bias);
}

// Turns `registers` into the caller's, and returns the return address.
Word Unwinder::step(const Rules& rules, uint64_t bias, const StackMemory& memory,
                    Registers& registers, Frame& frame) {
    const Word cfa = frame_address(rules, bias, memory, registers);
    if (!cfa) {
        return cfa;
    }
    frame.cfa = cfa.value;
    for (size_t i = 0; i < rules.changed.size(); ++i) { // each rule reads the old values
        changed_.at(i) = apply(rules.changed[i].second, cfa.value, registers, memory, bias);
    }
    registers.set(convention_.stack_pointer, cfa);
    for (size_t i = 0; i < rules.changed.size(); ++i) {
        registers.set(rules.changed[i].first, changed_[i]);
    }
    return registers.get(rules.return_register);
}

// Empty if the register cannot be a frame pointer.
std::optional<Word> Unwinder::step_by_frame_pointer(const StackMemory& memory, Registers& registers,
                                                    Frame& frame) const {
    const Word base = registers.get(convention_.frame_pointer);
    if (!base) {
        return base;
    }
    if (base.value < frame.sp || base.value % 8 != 0) {
        return std::nullopt;
    }
    frame.cfa = base.value + 16;
    registers = Registers(); // nothing says where the function saved the others
    if (convention_.has_record_on_top) {
        registers.set(convention_.stack_pointer, Word::of(frame.cfa));
    }
    registers.set(convention_.frame_pointer, memory.read(base.value));
    return memory.read(base.value + 8);
}

End Unwinder::walk_frames(Frame frame, Registers& registers, const StackMemory& memory,
                          size_t most_frames, Walk& walk) {
    while (walk.frames.size() < most_frames) {
        walk.address = frame.pc - (frame.is_return ? 1 : 0);
        Code* code = find_code(walk.address);
        if (code == nullptr) {
            return End::unknown_code;
        }
        if (const Word position = registers.get(convention_.stack_pointer)) {
            frame.sp = position.value;
        }
        Frame& current = walk.frames.emplace_back(frame);
        const std::optional<Rules>& rules = find_rules(*code, walk.address);
        if (rules && rules->is_outermost) {
            return End::complete;
        }
        // Nobody called a signal trampoline, and it calls nobody: the kernel did both.
        current.is_signal_frame = rules && rules->is_signal_frame;
        current.is_return &= !current.is_signal_frame;
        current.lacks_cfi = !rules;
        const std::optional<Word> next = rules
                                             ? step(*rules, code->bias, memory, registers, current)
                                             : step_by_frame_pointer(memory, registers, current);
        if (!next) {
            return End::no_cfi;
        }
        if (!*next) {
            walk.address = next->value;
            return next->state == Word::State::lacks_memory ? End::lacks_memory
                                                            : End::lacks_register;
        }
        if (next->value == 0) {
            return rules ? End::complete : End::no_cfi;
        }
        if (next->value == current.pc && current.cfa == current.sp) {
            return End::corrupt;
        }
        frame = {next->value & convention_.address_mask, current.cfa, 0, !current.is_signal_frame};
    }
    return End::too_deep;
}

Walk Unwinder::unwind(uint64_t pc, Registers registers, const StackMemory& memory,
                      size_t most_frames) {
    const std::scoped_lock lock(mutex_);
    Walk walk;
    walk.frames.reserve(kUsualFrames);
    try {
        walk.end = walk_frames({pc}, registers, memory, most_frames, walk);
    } catch (const Corrupt&) {
        walk.end = End::corrupt;
    }
    return walk;
}

} // namespace stackpeek::cfi
