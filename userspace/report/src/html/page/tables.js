// The sortable tables of lines and of functions.

const MOST_ROWS = 300;

/**
 * @param {Sums} sums
 * @param {"line" | "function"} kind
 */
function groupTable(sums, kind) {
  const { frames, sources } = sums.data;
  const all = kind === "line" ? sums.ownLines() : sums.grouped((frame) => frame.function);
  const rows = all.filter((row) => !sums.isSearching || sums.matches[row.key]);
  if (rows.length === 0)
    return make("p", {}, [
      sums.isSearching ? "Nothing matches the search." : "None of your own lines had a cost here.",
    ]);
  /** @param {GroupSums} row */
  const name = (row) => (kind === "line" ? frames[row.key].label : frames[row.key].function);
  /** @param {GroupSums} row */
  const draw = (row) => {
    const { file, line } = frames[row.key];
    const text = kind === "line" ? highlighted(sources[file]?.[line - 1] ?? []) : [];
    if (text.length) text[0].textContent = text[0].textContent.trimStart();
    const figures = [row.own, row.total].flatMap((value) => [
      make("td", { className: "figure" }, [value ? amount(value, sums.unit) : ""]),
      shareCell(value, sums.total[0]),
    ]);
    return make("tr", {}, [...figures, make("td", { title: name(row) }, [`${name(row)}  `, ...text])]);
  };
  /** @type {[string, number, (a: GroupSums, b: GroupSums) => number][]} */
  const columns = [
    ["by itself", 2, (a, b) => b.own - a.own],
    ["with callees", 2, (a, b) => b.total - a.total],
    [kind, 1, (a, b) => name(b).localeCompare(name(a), "en", { numeric: true })],
  ];
  const body = make("tbody", {});
  const heads = columns.map(([title, colSpan, compare]) => {
    const head = make("th", { colSpan });
    const sort = () => {
      const ascends = head.ariaSort === null ? title === kind : head.ariaSort === "descending";
      for (const other of heads) other.ariaSort = null;
      head.ariaSort = ascends ? "ascending" : "descending";
      rows.sort((a, b) => (ascends ? compare(b, a) : compare(a, b)));
      body.replaceChildren(...rows.slice(0, MOST_ROWS).map(draw));
    };
    head.append(make("button", { type: "button", onclick: sort }, [title]));
    return head;
  });
  heads[0].querySelector("button")?.click();
  const table = make("table", {}, [make("thead", {}, [make("tr", {}, heads)]), body]);
  if (rows.length > MOST_ROWS)
    table.append(
      make("caption", { className: "faint" }, [`${MOST_ROWS} of ${rows.length}; search for the rest`]),
    );
  return table;
}
