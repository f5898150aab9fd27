// A uPlot that fits its box, follows the colour scheme, and says so when it has nothing to show.

import { colour, el } from "./dom.js";

export const rem = () => parseFloat(getComputedStyle(document.documentElement).fontSize);
export const font = (scale = 1) =>
  `${Math.round(0.8 * rem() * scale)}px Inter, system-ui, sans-serif`;

/** An entry of a legend. */
export const key = (tone, name, value) =>
  el(`span.key.${tone}`, el("span", name), value != null && el("b", value));

export class Plot {
  constructor(holder, options, data) {
    const box = el("div.plot");
    this.legend = el("div.legend");
    this.empty = el("p.empty", "No data yet");
    holder.append(box, this.legend, this.empty);
    const size = () => ({ width: box.clientWidth, height: box.clientHeight });
    this.chart = new uPlot({ ...options, ...size(), legend: { show: false } }, data, box);
    new ResizeObserver(() => box.clientWidth && this.chart.setSize(size())).observe(box);
    matchMedia("(prefers-color-scheme: light)").addEventListener("change", () =>
      this.chart.redraw(),
    );
  }

  /** `whyEmpty` says why there is nothing to draw, if that is so. */
  draw(data, whyEmpty) {
    this.empty.hidden = !whyEmpty;
    this.empty.textContent = whyEmpty || "";
    this.chart.setData(data);
  }
}

export const axis = (options) => ({
  font: font(),
  stroke: () => colour("quiet"),
  grid: { stroke: () => colour("line"), width: 1 },
  ticks: { show: false },
  ...options,
});
