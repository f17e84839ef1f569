"use strict";
// The call tree. A large profile has millions of nodes, so only those that show are built.

const data = JSON.parse(document.getElementById("data").textContent);
const functions = data.functions.map(([kind, label, name, where, color]) => ({
  kind, label, name: name || label, where, color,
}));
const ALL = { kind: "", label: "all", name: "All samples", where: "", color: "#c5cbd6" };
const functionAt = Int32Array.from(data.places, (place) => place[0]);
const paths = unpack(data.paths);

// Path i has the places from starts[i] to starts[i + 1], outermost first.
function unpack(packed) {
  const found = { new: [], old: [], starts: [0] };
  for (let at = 0; at < packed.length; at += 4 + packed[at + 2] - packed[at + 3]) {
    found.new.push(packed[at]);
    found.old.push(packed[at + 1]);
    found.starts.push(found.starts.at(-1) + packed[at + 2]);
  }
  const places = (found.places = new Int32Array(found.starts.at(-1)));
  for (let path = 0, at = 0; at < packed.length; path++) {
    const start = found.starts[path], previous = found.starts[path - 1], shared = packed[at + 3];
    at += 4;
    if (shared) places.copyWithin(start, previous, previous + shared);
    for (let i = start + shared; i < found.starts[path + 1]; i++) places[i] = packed[at++];
  }
  return found;
}

class Call {
  constructor(parent, fn, bottomUp) {
    Object.assign(this, { parent, fn, bottomUp, depth: parent ? parent.depth + 1 : 0 });
    this.paths = [];
    this.new = this.old = 0;
  }

  static root(bottomUp) {
    const root = new Call(null, ALL, bottomUp);
    paths.new.forEach((_, path) => root.add(path));
    return root;
  }

  add(path) {
    this.paths.push(path);
    this.new += paths.new[path];
    this.old += paths.old[path];
  }

  // The place that a path has at a depth, or -1 if it has ended.
  placeOf(path, depth) {
    const start = paths.starts[path], end = paths.starts[path + 1];
    if (depth < 1 || depth > end - start) return -1;
    return paths.places[this.bottomUp ? end - depth : start + depth - 1];
  }

  // The heaviest first, by the samples of the new or the old side.
  children(side) {
    if (!this.built) {
      const byFunction = new Map();
      for (const path of this.paths) {
        const place = this.placeOf(path, this.depth + 1);
        if (place < 0) continue;
        const id = functionAt[place];
        let child = byFunction.get(id);
        if (!child) byFunction.set(id, (child = new Call(this, functions[id], this.bottomUp)));
        child.add(path);
      }
      this.built = [...byFunction.values()];
    }
    if (this.sortedBy !== side) this.built.sort((a, b) => b[side] - a[side]);
    this.sortedBy = side;
    return this.built;
  }

  // [source line, samples], the heaviest first.
  sources(side) {
    const counts = new Map();
    for (const path of this.paths) {
      const source = data.places[this.placeOf(path, this.depth)]?.[1], samples = paths[side][path];
      if (source && samples) counts.set(source, (counts.get(source) ?? 0) + samples);
    }
    return [...counts].sort((a, b) => b[1] - a[1]);
  }
}

// Marks the functions that match, and counts each path with a match once. Names are full of
// "(" and "[", so the text is tried as it stands and as a regular expression.
function search(text) {
  let pattern = null;
  try {
    pattern = new RegExp(text, "i");
  } catch {}
  const lower = text.toLowerCase();
  const matches = (name) => name && (name.toLowerCase().includes(lower) || pattern?.test(name));
  for (const fn of functions) fn.matches = Boolean(text && [fn.name, fn.label, fn.where].some(matches));
  const matchesAt = Uint8Array.from(functionAt, (id) => functions[id].matches);
  const found = { new: 0, old: 0 };
  for (let path = 0; text && path < paths.new.length; path++) {
    for (let i = paths.starts[path]; i < paths.starts[path + 1]; i++) {
      if (!matchesAt[paths.places[i]]) continue;
      found.new += paths.new[path];
      found.old += paths.old[path];
      break;
    }
  }
  return found;
}
