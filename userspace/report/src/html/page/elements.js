// Making elements, and writing figures. Text only ever goes in as text.

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
function byId(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Partial<HTMLElementTagNameMap[K]>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[K]}
 */
function make(tag, properties, children = []) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const child of children) element.append(child);
  return element;
}

/**
 * @param {number} value
 * @param {Unit} unit
 */
function amount(value, unit) {
  if (unit === "count") return value.toLocaleString("en");
  if (unit === "microseconds") {
    if (value < 1000) return `${Math.round(value)}us`;
    return value < 999500 ? `${Math.round(value / 1e3)}ms` : `${(value / 1e6).toFixed(2)}s`;
  }
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), 5);
  return power === 0
    ? `${Math.round(value)}B`
    : `${(value / 1024 ** power).toFixed(1)}${"KMGTP"[power - 1]}iB`;
}

/**
 * Only all is 100%, and only none is 0%.
 * @param {number} part
 * @param {number} whole
 */
function percent(part, whole) {
  if (part === 0 || part === whole) return part === 0 ? "0%" : "100%";
  const share = (100 * part) / whole;
  return share < 0.1 ? "<0.1%" : `${Math.min(share, 99.9).toFixed(1)}%`;
}

/**
 * A cell with a share, and a bar behind it.
 * @param {number} part
 * @param {number} whole
 */
function shareCell(part, whole) {
  const cell = make("td", { className: "figure bar" }, [part ? percent(part, whole) : ""]);
  cell.style.setProperty("--share", `${(100 * part) / whole}%`);
  return cell;
}

/** @param {Spans} spans */
function highlighted(spans) {
  return spans.map(([role, text]) => make("span", { className: role }, [text]));
}
