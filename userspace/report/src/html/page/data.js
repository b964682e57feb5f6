// The data that gpuprof wrote into the page. `../data.rs` has the same types.

/** @typedef {"microseconds" | "bytes" | "count"} Unit */

/**
 * One metric's events, column by column.
 * @typedef {object} Series
 * @property {string} name
 * @property {Unit} unit
 * @property {boolean} estimated
 * @property {string[]} warnings
 * @property {number[]} threads
 * @property {number[]} stretches
 * @property {number[]} nodes
 * @property {number[]} values
 */

/**
 * @typedef {object} Frame
 * @property {string} label
 * @property {string} function
 * @property {number} category
 * @property {boolean} python
 * @property {string} file Only of the user's own code.
 * @property {number} line
 */

/** @typedef {{name: string, unit: Unit, points: [number, number][]}} Curve */
/** @typedef {[string, string][]} Spans */

/**
 * Times are microseconds. The capture is cut into equal stretches.
 * @typedef {object} Data
 * @property {string} title
 * @property {string} about
 * @property {number} start
 * @property {number} stretch
 * @property {number} stretches
 * @property {string} first
 * @property {Series[]} metrics
 * @property {[string, number[]][]} categories
 * @property {Frame[]} frames
 * @property {number[]} parents By node. Node 0 is the root, and each comes after its parent.
 * @property {number[]} labels By node, its frame.
 * @property {{process: string, name: string}[]} threads
 * @property {Curve[]} curves
 * @property {Record<string, Spans[]>} sources
 * @property {[string, string][]} texts
 */

/** @returns {Promise<Data>} */
async function loadData() {
  const text = atob(byId("data", HTMLScriptElement).text);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}
