// The flame graph, root at the top. Each frame is a button.

const ROW_HEIGHT = 18;
/** A narrower frame, as a share of the width, shows only when zoomed into. */
const NARROWEST = 0.0015;

/**
 * @param {Sums} sums
 * @param {number} zoomed
 * @param {(node: number) => void} zoom
 */
function flameGraph(sums, zoomed, zoom) {
  const { parents, labels } = sums.shape;
  const graph = make("div", { id: "flame" });
  const detail = make("p", { id: "detail" });
  /** @type {Map<number, HTMLButtonElement>} */
  const buttons = new Map();
  /** @param {number} node */
  const tell = (node) => detail.replaceChildren(`${sums.describe(node)}: ${sums.label(node)}`);
  let deepest = 0;

  /** @type {(node: number, depth: number, left: number, width: number) => HTMLButtonElement} */
  const place = (node, depth, left, width) => {
    const colour =
      node === 0 ? [205, 205, 205] : sums.data.categories[sums.data.frames[labels[node]].category][1];
    const button = make("button", { type: "button", tabIndex: node === zoomed ? 0 : -1 }, [sums.label(node)]);
    button.style.cssText = `top: ${depth * ROW_HEIGHT}px; left: ${100 * left}%; width: ${100 * width}%; --colour: rgb(${colour})`;
    button.classList.toggle("match", node !== 0 && sums.matches[labels[node]]);
    button.onclick = () => zoom(node);
    button.onfocus = button.onpointerenter = () => tell(node);
    button.onkeydown = (event) => {
      const siblings = sums.children(parents[node]);
      const beside = {
        ArrowLeft: siblings[siblings.indexOf(node) - 1],
        ArrowRight: siblings[siblings.indexOf(node) + 1],
      };
      const next = {
        ArrowUp: parents[node],
        ArrowDown: sums.children(node).find((child) => buttons.has(child)),
        ...beside,
      }[event.key];
      if (event.key.startsWith("Arrow")) event.preventDefault();
      if (event.key === "Escape") zoom(0);
      buttons.get(next ?? -1)?.focus();
    };
    buttons.set(node, button);
    graph.append(button);
    deepest = Math.max(deepest, depth);
    return button;
  };

  const above = [];
  for (let node = zoomed; node !== 0; node = parents[node]) above.unshift(parents[node]);
  for (const [depth, node] of above.entries()) place(node, depth, 0, 1).classList.add("above");
  const pending = [[zoomed, above.length, 0]];
  for (let next = pending.pop(); next; next = pending.pop()) {
    let [node, depth, left] = next;
    place(node, depth, left, sums.total[node] / sums.total[zoomed]);
    for (const child of sums.children(node)) {
      const width = sums.total[child] / sums.total[zoomed];
      if (width >= NARROWEST) pending.push([child, depth + 1, left]);
      left += width;
    }
  }
  graph.style.height = `${(deepest + 1) * ROW_HEIGHT}px`;
  tell(zoomed);

  const legend = sums.data.categories.map(([name, colour]) => {
    const swatch = make("i", {});
    swatch.style.background = `rgb(${colour})`;
    return make("span", {}, [swatch, name]);
  });
  const help = make("span", { className: "faint" }, ["Click or Enter zooms, arrows move, Esc zooms out"]);
  return [make("div", { className: "legend" }, [...legend, help]), detail, graph];
}
