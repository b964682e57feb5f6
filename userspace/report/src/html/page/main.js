// The controls, and drawing the page again when one changes.

const VIEWS = ["Flame graph", "Call tree", "Lines", "Functions", "Source"];

/** @param {string} text What is not a regular expression is taken letter for letter. */
function pattern(text) {
  try {
    return text ? new RegExp(text, "i") : null;
  } catch {
    return new RegExp(text.replace(/[^\w\s]/g, "\\$&"), "i");
  }
}

/**
 * @param {HTMLSelectElement} select
 * @param {string[]} names
 */
function offer(select, names) {
  select.replaceChildren(new Option("all", ""), ...[...new Set(names)].map((name) => new Option(name, name)));
}

/**
 * @param {Sums} sums
 * @param {Choices} choices
 */
function statusLine(sums, { metric, from, to }) {
  const isHeld = /-(peak|live)$/.test(metric.name) && to - from < sums.data.stretches;
  const notes = [
    metric.estimated && "estimated from samples",
    isHeld && "of blocks allocated in this range",
  ].filter(Boolean);
  const matched = sums.isSearching ? sums.matched() : null;
  return [
    make("b", { id: "total", title: String(sums.total[0]) }, [amount(sums.total[0], sums.unit)]),
    [` of ${metric.name}`, ...notes].join(", "),
    matched === null
      ? ""
      : make("span", { id: "matched" }, [
          `; ${amount(matched, sums.unit)} (${percent(matched, sums.total[0])}) matches`,
        ]),
    ...metric.warnings.map((warning) => make("span", { className: "warning" }, [`warning: ${warning}`])),
  ];
}

/** @param {Data} data */
function start(data) {
  const [metric, frames, process, thread] = ["metric", "frames", "process", "thread"].map((id) =>
    byId(id, HTMLSelectElement),
  );
  const [from, to, search] = ["from", "to", "search"].map((id) => byId(id, HTMLInputElement));
  const [view, status] = ["view", "status"].map((id) => byId(id, HTMLElement));
  let [tab, zoomed, range] = [VIEWS[0], 0, [0, data.stretches]];

  /** @param {Sums} sums */
  const content = (sums) => {
    if (sums.total[0] === 0) return [make("p", {}, ["Nothing was recorded that fits these choices."])];
    if (tab === "Call tree") return [callTree(sums)];
    if (tab === "Source") return sourceListings(sums);
    if (tab !== "Flame graph") return [groupTable(sums, tab === "Lines" ? "line" : "function")];
    return flameGraph(sums, sums.total[zoomed] ? zoomed : 0, (node) => {
      zoomed = node;
      draw();
      view.querySelector("button[tabindex='0']")?.closest("button")?.focus();
    });
  };

  const draw = () => {
    /** @type {Choices} */
    const choices = {
      metric: data.metrics[metric.selectedIndex],
      frames: frames.value,
      threads: data.threads.map(
        (it) => ["", it.process].includes(process.value) && ["", it.name].includes(thread.value),
      ),
      from: range[0],
      to: range[1],
      search: pattern(search.value),
    };
    [from.value, to.value] = range.map((stretch) => ((data.start + stretch * data.stretch) / 1e6).toFixed(3));
    drawTimeline(data, choices);
    for (const button of tabs) button.ariaPressed = String(button.textContent === tab);
    const text = data.texts.find(([name]) => name === tab);
    const sums = new Sums(data, choices);
    status.replaceChildren(
      ...(text ? ["This is of the whole capture, whatever is chosen above."] : statusLine(sums, choices)),
    );
    view.replaceChildren(...(text ? [make("pre", { tabIndex: 0 }, [text[1]])] : content(sums)));
  };

  /** @type {(first: number, last: number) => void} */
  const chooseRange = (first, last) => {
    const begin = Math.min(Math.max(Math.round(first) || 0, 0), data.stretches - 1);
    range = [begin, Math.min(Math.max(Math.round(last) || 0, begin + 1), data.stretches)];
    draw();
  };
  const offerThreads = () =>
    offer(
      thread,
      data.threads.filter((it) => ["", it.process].includes(process.value)).map((it) => it.name),
    );
  /** @param {() => void} change */
  const drawAfter = (change) => () => {
    change();
    draw();
  };

  const tabs = [...VIEWS, ...data.texts.map(([name]) => name)].map((name) =>
    make(
      "button",
      {
        type: "button",
        onclick: drawAfter(() => {
          tab = name;
        }),
      },
      [name],
    ),
  );
  byId("tabs", HTMLElement).append(...tabs);
  byId("title", HTMLElement).textContent = data.title;
  byId("about", HTMLElement).textContent = data.about;
  document.title = `${data.title}: gpuprof`;
  metric.append(
    ...data.metrics.map(({ name }) => new Option(name, name, name === data.first, name === data.first)),
  );
  offer(
    process,
    data.threads.map((it) => it.process),
  );
  offerThreads();

  metric.onchange = thread.onchange = search.oninput = draw;
  frames.onchange = drawAfter(() => {
    zoomed = 0;
  });
  process.onchange = drawAfter(offerThreads);
  /** @param {HTMLInputElement} input */
  const stretchAt = (input) => (input.valueAsNumber * 1e6 - data.start) / data.stretch;
  from.onchange = to.onchange = () => chooseRange(stretchAt(from), to.value ? stretchAt(to) : data.stretches);
  watchDrags((first, last) => chooseRange(first * data.stretches, last * data.stretches));
  byId("reset", HTMLElement).onclick = drawAfter(() => {
    [process.value, search.value, zoomed, range] = ["", "", 0, [0, data.stretches]];
    offerThreads();
  });
  byId("theme", HTMLElement).onclick = () => {
    const { style } = document.documentElement;
    const isDark = style.colorScheme
      ? style.colorScheme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = isDark ? "light" : "dark";
  };
  document.onkeydown = (event) => {
    if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
    event.preventDefault();
    search.focus();
  };
  draw();
}

loadData().then(start, (error) => {
  byId("title", HTMLElement).textContent = `This page is damaged, or the browser is too old: ${error}`;
});
