// The user's own files, with each line's cost.

/** In a file longer than this, cold lines fold away, but for a few beside each hot one. */
const SHORT_FILE = 150;
const CONTEXT = 3;

/** @param {Sums} sums */
function sourceListings(sums) {
  const { frames, sources } = sums.data;
  const lines = sums.ownLines().sort((a, b) => b.own - a.own);
  if (lines.length === 0) return [make("p", {}, ["None of your own lines had a cost here."])];
  return [...new Set(lines.map((row) => frames[row.key].file))].flatMap((file) => {
    const costs = new Map(
      lines.filter((row) => frames[row.key].file === file).map((row) => [frames[row.key].line, row]),
    );
    const text = Object.hasOwn(sources, file) ? sources[file] : [];
    const reach = text.length > SHORT_FILE ? CONTEXT : SHORT_FILE;
    const numbers = new Set(costs.keys());
    for (const hot of costs.keys()) {
      for (let line = Math.max(hot - reach, 1); line <= Math.min(hot + reach, text.length); line++)
        numbers.add(line);
    }
    const rows = [...numbers]
      .sort((a, b) => a - b)
      .flatMap((line, index) => {
        const { own = 0, total = 0 } = costs.get(line) ?? {};
        const row = make("tr", {}, [
          make("td", { className: "figure" }, [own ? amount(own, sums.unit) : ""]),
          shareCell(own, sums.total[0]),
          shareCell(total, sums.total[0]),
          make("td", { className: "figure faint" }, [String(line)]),
          make("td", {}, highlighted(text[line - 1] ?? [])),
        ]);
        return index > 0 && !numbers.has(line - 1)
          ? [make("tr", {}, [make("td", { className: "figure faint", colSpan: 4 }, ["⋮"])]), row]
          : [row];
      });
    const head = ["by itself", "", "with callees", "line", ""].map((title) =>
      make("td", { className: "figure faint" }, [title]),
    );
    const title = text.length ? file : `${file} (its text is not in the recording)`;
    return [
      make("h2", {}, [title]),
      make("table", {}, [make("thead", {}, [make("tr", {}, head)]), make("tbody", {}, rows)]),
    ];
  });
}
