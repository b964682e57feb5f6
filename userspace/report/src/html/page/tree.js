// The call tree. A branch is made when it is first opened.

/** Branches with this share of the total start open, down to this depth. */
const OPEN_SHARE = 0.2;
const OPEN_DEPTH = 40;

/**
 * @param {Sums} sums
 * @param {number} node
 * @returns {HTMLDetailsElement}
 */
function callTree(sums, node = 0, depth = 0) {
  const children = sums.children(node);
  const figures = `${percent(sums.total[node], sums.total[0]).padStart(6)} ${amount(sums.total[node], sums.unit).padStart(9)}  `;
  const name = make(node !== 0 && sums.matches[sums.shape.labels[node]] ? "mark" : "span", {}, [
    sums.label(node),
  ]);
  const summary = make("summary", { className: children.length ? "" : "leaf" }, [
    make("span", { className: "faint" }, [figures]),
    name,
  ]);
  const branch = make(
    "details",
    { open: depth < OPEN_DEPTH && sums.total[node] >= OPEN_SHARE * sums.total[0] },
    [summary],
  );
  const grow = () => {
    if (!branch.open || branch.children.length > 1) return;
    for (const child of children) branch.append(callTree(sums, child, depth + 1));
  };
  branch.ontoggle = grow;
  grow();
  return branch;
}
