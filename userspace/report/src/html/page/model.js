// From the data and the user's choices to sums.

/**
 * @typedef {object} Choices
 * @property {Series} metric
 * @property {string} frames
 * @property {boolean[]} threads By thread, whether it counts.
 * @property {number} from The first stretch.
 * @property {number} to One past the last.
 * @property {RegExp | null} search
 */

/**
 * The call tree with only some of its frames. `nodes` leads to it from the data's own.
 * @typedef {{parents: number[], labels: number[], nodes: number[]}} Shape
 */

/** @typedef {{key: number, own: number, total: number}} GroupSums The key is a frame of the group. */

/** @type {Map<string, Shape>} */
const shapes = new Map();

/**
 * @param {Data} data
 * @param {string} frames
 * @returns {Shape}
 */
function shapeOf(data, frames) {
  if (frames === "mixed") return { ...data, nodes: data.parents.map((_, node) => node) };
  const shape = { parents: [0], labels: [0], nodes: [0] };
  /** @type {Map<number, number>} */
  const children = new Map();
  const [own, waiting] = ["own code", "waiting"].map((name) =>
    data.categories.findIndex((it) => it[0] === name),
  );
  for (let node = 1; node < data.parents.length; node++) {
    const [label, parent] = [data.labels[node], shape.nodes[data.parents[node]]];
    const { category, python } = data.frames[label];
    const key = parent * data.frames.length + label;
    if (category < waiting && !(frames === "own" ? category === own : python)) {
      shape.nodes.push(parent);
      continue;
    }
    if (!children.has(key)) {
      children.set(key, shape.parents.push(parent) - 1);
      shape.labels.push(label);
    }
    shape.nodes.push(children.get(key) ?? 0);
  }
  return shape;
}

/** One metric, summed over the chosen threads and range. */
class Sums {
  /**
   * @param {Data} data
   * @param {Choices} choices
   */
  constructor(data, choices) {
    const shape = shapes.get(choices.frames) ?? shapeOf(data, choices.frames);
    shapes.set(choices.frames, shape);
    const { threads, stretches, nodes, values, unit } = choices.metric;
    this.data = data;
    this.shape = shape;
    this.unit = unit;
    this.own = new Float64Array(shape.parents.length);
    for (let event = 0; event < values.length; event++) {
      if (
        choices.threads[threads[event]] &&
        stretches[event] >= choices.from &&
        stretches[event] < choices.to
      ) {
        this.own[shape.nodes[nodes[event]]] += values[event];
      }
    }
    this.total = this.own.slice();
    /** @type {Map<number, number[]>} */
    this.below = new Map();
    for (let node = shape.parents.length - 1; node > 0; node--) {
      const parent = shape.parents[node];
      if (this.total[node] === 0) continue;
      this.total[parent] += this.total[node];
      this.below.get(parent)?.push(node) ?? this.below.set(parent, [node]);
    }
    this.matches = data.frames.map((frame) => choices.search?.test(frame.label) ?? false);
    this.isSearching = choices.search !== null;
  }

  /**
   * Largest first.
   * @param {number} node
   */
  children(node) {
    return (this.below.get(node) ?? []).sort((a, b) => this.total[b] - this.total[a]);
  }

  /** @param {number} node */
  label(node) {
    return node === 0 ? "all" : this.data.frames[this.shape.labels[node]].label;
  }

  /** @param {number} node */
  describe(node) {
    return `${amount(this.total[node], this.unit)}, ${percent(this.total[node], this.total[0])}`;
  }

  /**
   * Sums by group: `own` where it is the innermost, and `total` once however often it recurs.
   * @param {(frame: Frame, index: number) => string | undefined} groupOf
   * @returns {GroupSums[]}
   */
  grouped(groupOf) {
    const names = this.data.frames.map(groupOf);
    /** @type {Map<string, GroupSums & {open: number}>} */
    const groups = new Map();
    /** @type {[number, (GroupSums & {open: number}) | undefined][]} A negative node closes its group. */
    const pending = [[0, undefined]];
    for (let next = pending.pop(); next; next = pending.pop()) {
      let [node, group] = next;
      const name = node > 0 ? names[this.shape.labels[node]] : undefined;
      if (node < 0 && group) {
        group.open--;
        continue;
      }
      if (name !== undefined) {
        group = groups.get(name) ?? { key: this.shape.labels[node], own: 0, total: 0, open: 0 };
        groups.set(name, group);
        if (group.open++ === 0) group.total += this.total[node];
        pending.push([-1, group]);
      }
      if (group) group.own += this.own[node];
      for (const child of this.below.get(node) ?? []) pending.push([child, group]);
    }
    return [...groups.values()];
  }

  /** With each library's cost charged to the line that called it. */
  ownLines() {
    return this.grouped((frame) => (frame.file ? `${frame.file}:${frame.line}` : undefined));
  }

  /** What is under any frame that the search matches. */
  matched() {
    return this.grouped((_, index) => (this.matches[index] ? "" : undefined))[0]?.total ?? 0;
  }
}
