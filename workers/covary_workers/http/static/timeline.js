// Figures over time, with the moments at which alarms were raised.

import { colour, el, fill } from "./dom.js";
import { clock } from "./format.js";
import { Plot, axis, font, key, rem } from "./plot.js";

export class Timeline {
  #marks = [];

  /** Lines are `{ name, tone, format }`, and may be `filled`, `dashed`, `zoomed` or `right`. */
  constructor(holder, lines) {
    this.lines = lines;
    const [left, right] = [lines[0], lines.find((line) => line.right)];
    const options = {
      padding: [6, right ? 0 : 1.5 * rem(), 0, 0],
      cursor: { y: false, drag: { x: false }, points: { show: false } },
      scales: {
        x: { range: stretch },
        y: { range: left.zoomed ? zoomed : fromZero },
        right: { range: fromZero },
      },
      axes: [
        axis({ size: 1.8 * rem(), space: 7 * rem(), grid: { show: false }, values: times }),
        upright(left),
        ...(right ? [upright(right, { scale: "right", side: 1, grid: { show: false } })] : []),
      ],
      series: [{}, ...lines.map(series)],
      hooks: { draw: [(chart) => this.#drawMarks(chart)], setCursor: [() => this.#describe()] },
    };
    this.plot = new Plot(holder, options, [[], ...lines.map(() => [])]);
  }

  /** `columns` are the times, then each line's values. A mark is `{ time, name, tone }`. */
  show(columns, marks, excuse) {
    this.#marks = marks;
    const enough = columns.slice(1).some((values) => values.some((value) => value != null));
    this.plot.draw(columns, !enough && excuse);
    this.#describe();
  }

  /** The legend gives the values under the pointer, or else the latest. */
  #describe() {
    const {
      cursor,
      data: [times, ...columns],
    } = this.plot.chart;
    const pointed = cursor.idx != null && cursor.left >= 0;
    const at = (values) => (pointed ? values[cursor.idx] : values.findLast((v) => v != null));
    fill(
      this.plot.legend,
      this.lines.map((line, i) => key(line.tone, line.name, line.format(at(columns[i])))),
      pointed && el("span.quiet", clock(times[cursor.idx])),
    );
  }

  #drawMarks(chart) {
    const { ctx, bbox } = chart;
    const scale = uPlot.pxRatio;
    const taken = []; // how far to the right each row of names is written
    ctx.save();
    ctx.lineWidth = scale;
    ctx.font = font(scale);
    ctx.textAlign = "left";
    ctx.textBaseline = "top";
    ctx.setLineDash([4 * scale, 3 * scale]);
    for (const { time, name, tone } of this.#marks) {
      const x = Math.round(chart.valToPos(time, "x", true));
      if (!(x >= bbox.left && x <= bbox.left + bbox.width)) continue;
      ctx.strokeStyle = ctx.fillStyle = colour(tone);
      ctx.beginPath();
      ctx.moveTo(x, bbox.top);
      ctx.lineTo(x, bbox.top + bbox.height);
      ctx.stroke();
      const width = ctx.measureText(name).width + 6 * scale;
      const left = x - width < bbox.left ? x + 6 * scale : x - width;
      const row = [0, 1, 2].find((row) => (taken[row] ?? 0) < left);
      if (row === undefined) continue;
      taken[row] = left + width;
      ctx.fillText(name, left, bbox.top + 1.1 * row * rem() * scale);
    }
    ctx.restore();
  }
}

function series({ tone, filled, dashed, right }) {
  return {
    scale: right ? "right" : "y",
    stroke: () => colour(tone),
    fill: filled ? () => `${colour(tone)}22` : undefined,
    width: filled ? 2 : 1.25,
    dash: dashed ? [5, 4] : undefined,
    points: { show: (chart) => chart.data[0].length < 3, fill: () => colour(tone) },
  };
}

function times(_chart, ticks, _axis, _space, step) {
  const time = { hour: "2-digit", minute: "2-digit", second: step < 60 ? "2-digit" : undefined };
  const parts = step >= 86400 ? { day: "numeric", month: "short" } : time;
  return ticks.map((at) => new Date(1000 * at).toLocaleString("en-GB", parts));
}

const upright = ({ format }, options) =>
  axis({
    size: 3.4 * rem(),
    space: 2.4 * rem(),
    values: (_, ticks) =>
      ticks.map((tick) => format(tick).replace(/(\.\d*[1-9])0+(%?)$|\.0+(%?)$/, "$1$2$3")),
    ...options,
  });

const stretch = (_, first, last) => (first == null ? [0, 10] : [Math.min(first, last - 10), last]);
const fromZero = (_, _low, high) => [0, high > 0 ? 1.15 * high : 1];
const zoomed = (_, low, high) => uPlot.rangeNum(low ?? 0, high ?? 1, 0.2, true);
