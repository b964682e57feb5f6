// Charts over time, on which a drag chooses the range.

/**
 * @param {string} name
 * @param {[number, number][]} points Each a share of the width, and a value.
 * @param {(value: number) => string} write
 */
function chart(name, points, write) {
  const most = points.reduce((most, point) => Math.max(most, point[1]), 0);
  const [svg, area] = ["svg", "polygon"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  const outline = [[points[0][0], 0], ...points, [points[points.length - 1][0], 0]];
  area.setAttribute(
    "points",
    outline.map(([x, y]) => `${1000 * x},${100 - (95 * y) / (most || 1)}`).join(" "),
  );
  svg.setAttribute("viewBox", "0 0 1000 100");
  svg.setAttribute("preserveAspectRatio", "none");
  svg.append(area);
  const resting = `${name}, at most ${write(most)}`;
  const caption = make("span", {}, [resting]);
  const element = make("div", { className: "chart" }, [svg, caption]);
  element.onpointermove = (event) => {
    const point = points.findLast(([x]) => x <= event.offsetX / element.clientWidth);
    if (event.target !== caption) caption.textContent = point ? `${name}: ${write(point[1])}` : resting;
  };
  element.onpointerleave = () => caption.replaceChildren(resting);
  return element;
}

/**
 * @param {Data} data
 * @param {Series} metric
 * @param {boolean[]} threads
 */
function seriesChart(data, metric, threads) {
  const sums = new Float64Array(data.stretches);
  metric.values.forEach((value, event) => {
    if (threads[metric.threads[event]]) sums[metric.stretches[event]] += value;
  });
  // Stretches that hold only a sample or two are shown several at a time.
  const step = metric.unit === "microseconds" ? Math.ceil(1e5 / data.stretch) : 1;
  /** @type {[number, number][]} */
  const points = [];
  for (let at = 0; at < sums.length; at += step) {
    const part = sums.subarray(at, at + step);
    const rate = (part.reduce((sum, value) => sum + value) * 1e6) / (part.length * data.stretch);
    points.push([at / sums.length, rate], [(at + part.length) / sums.length, rate]);
  }
  return chart(metric.name, points, (rate) =>
    metric.unit === "microseconds"
      ? `${Math.round(rate / 1e4)}% of a thread`
      : `${amount(Math.round(rate), metric.unit)}/s`,
  );
}

/**
 * @param {Data} data
 * @param {Choices} choices
 */
function drawTimeline(data, choices) {
  const length = data.stretch * data.stretches;
  const metrics = data.metrics.filter((metric) => metric.name === "cpu" || metric === choices.metric);
  const curves = data.curves.map(({ name, unit, points }) =>
    chart(
      choices.threads.every(Boolean) ? name : `${name} of all processes`,
      points.map(([time, value]) => [Math.min((time - data.start) / length, 1), value]),
      (value) => (unit === "bytes" ? amount(value, unit) : `${value}%`),
    ),
  );
  const ticks = [0, 1, 2, 3, 4].map((tick) =>
    make("span", {}, [`${((data.start + (tick * length) / 4) / 1e6).toFixed(2)}s`]),
  );
  byId("timeline", HTMLElement).replaceChildren(
    ...metrics.map((metric) => seriesChart(data, metric, choices.threads)),
    ...curves,
    make("div", { className: "axis" }, ticks),
    make("div", { className: "shade", id: "before" }),
    make("div", { className: "shade", id: "after" }),
  );
  shadeOutside(choices.from / data.stretches, choices.to / data.stretches);
}

/**
 * @param {number} from
 * @param {number} to
 */
function shadeOutside(from, to) {
  byId("before", HTMLElement).style.cssText = `left: 0; width: ${100 * from}%`;
  byId("after", HTMLElement).style.cssText = `left: ${100 * to}%; right: 0`;
}

/** @param {(from: number, to: number) => void} choose Takes shares of the width. A click chooses everything. */
function watchDrags(choose) {
  const timeline = byId("timeline", HTMLElement);
  /** @param {PointerEvent} event */
  const place = (event) =>
    Math.min(Math.max((event.clientX - timeline.getBoundingClientRect().left) / timeline.clientWidth, 0), 1);
  timeline.onpointerdown = (down) => {
    /** @param {PointerEvent} event */
    const range = (event) => [place(down), place(event)].sort((a, b) => a - b);
    timeline.setPointerCapture(down.pointerId);
    timeline.onpointermove = (event) => shadeOutside(range(event)[0], range(event)[1]);
    timeline.onpointerup = (event) => {
      timeline.onpointermove = timeline.onpointerup = null;
      const [from, to] = Math.abs(event.clientX - down.clientX) < 4 ? [0, 1] : range(event);
      choose(from, to);
    };
  };
}
