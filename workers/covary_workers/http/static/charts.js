// Which figures go on which chart.

import { $ } from "./dom.js";
import { compact, fixed, percent } from "./format.js";
import { alarmTitle } from "./headlines.js";
import { ExampleMap } from "./map.js";
import { Timeline } from "./timeline.js";

const error = new Timeline($("error-chart"), [
  { name: "last 1,000 labels", tone: "accent", filled: true, format: percent },
  { name: "since the start", tone: "quiet", dashed: true, format: percent },
]);
const novelty = new Timeline($("novelty-chart"), [
  { name: "mean novelty", tone: "other", filled: true, format: fixed, zoomed: true },
  { name: "flagged", tone: "quiet", format: percent, right: true },
]);
const flow = new Timeline($("flow-chart"), [
  { name: "examples a second", tone: "good", filled: true, format: compact },
  { name: "lag", tone: "warn", format: compact, right: true },
]);
const map = new ExampleMap($("map"));

const columns = (rows, ...names) => ["time", ...names].map((name) => rows.map((row) => row[name]));

export function showHistory(status, { points, events, pulse }) {
  const marks = events
    .filter(({ kind }) => kind !== "cleared")
    .map(({ time, kind, name }) =>
      kind === "raised"
        ? { time, name: alarmTitle(name), tone: "bad" }
        : { time, name, tone: "other" },
    );
  const only = (alarm) => marks.filter(({ name }) => name === alarmTitle(alarm));
  const noLabels = status.error_rate == null ? "No labels yet" : "No labels in this span";
  error.show(columns(points, "recent_error_rate", "total_error_rate"), marks, noLabels);
  novelty.show(columns(points, "novelty", "flagged_share"), only("input_shift"), "No data yet");
  flow.show(columns(pulse, "examples_per_second", "lag"), only("lag_growing"), "No data yet");
}

export function showExamples(status, examples) {
  map.show(examples.map, status.novelty ? "No data yet" : "Novelty is switched off");
}
