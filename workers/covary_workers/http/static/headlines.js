// The top of the page, in large type: the state, the alarms, and six figures.

import { $, el, fill, spelled } from "./dom.js";
import { clock, compact, count, duration, fixed, percent } from "./format.js";

const SILENT_SECONDS = 30;

const STATES = {
  running: ["Running", "good"],
  recovering: ["Recovering", "warn"],
  waiting: ["Waiting", "bad"],
  stopped: ["Stopped", "quiet"],
};

const ALARMS = {
  error_rate: "Error rising",
  input_shift: "Input shift",
  labels_silent: "Labels silent",
  labels_one_class: "Labels of one class",
  monitoring_failing: "Monitoring is failing",
  lag_growing: "Lag growing",
  snapshots_failing: "Snapshots failing",
  unavailable: "Unavailable",
};

export const alarmTitle = (name) => ALARMS[name] ?? name;

export function showState(name, tone, alarms = 0) {
  const text = alarms ? `${name}, ${alarms} alarm${alarms > 1 ? "s" : ""}` : name;
  fill($("state"), text);
  $("state").className = `pill ${alarms ? "bad" : tone}`;
  document.title = `${text} · Covary`;
}

export function showHeadlines(status) {
  const { model, controls, snapshot } = status;
  // By the server's clock alone, since the browser's may be wrong.
  const silence = status.state === "stopped" ? 0 : snapshot.time + snapshot.age - status.time;
  const [name, tone] = silence > SILENT_SECONDS ? ["Silent", "warn"] : STATES[status.state];
  showState(name, tone, status.alarms.length);
  const budget = controls.budget ? ` for ${percent(controls.budget)} false positives` : "";
  fill($("note"), spelled(status.runtime.note ?? ""));
  fill(
    $("model"),
    `${model.champion}, version ${count(model.version)} · threshold ${fixed(controls.threshold)}` +
      `${budget} · snapshot ${duration(Math.ceil(Math.abs(snapshot.age)))} ago`,
  );
  fill($("notices"), [...notices(status, silence)]);
  fill($("figures"), figures(status));
}

function* notices({ alarms, controls, runtime, state, examples }, silence) {
  const notice = (tone, title, detail) =>
    el(`p.notice.${tone}`, el("b", title), el("span", spelled(detail)));
  for (const { name, since, detail } of alarms) {
    yield notice("bad", alarmTitle(name), `raised at ${clock(since)}: ${detail}`);
  }
  if (silence > SILENT_SECONDS) {
    yield notice("warn", "Silent", `the coordinator has not reported for ${duration(silence)}`);
  }
  if (state === "recovering") yield notice("warn", "Recovering", runtime.problem ?? "from its log");
  if (controls.paused) yield notice("warn", "Learning is paused", "scoring goes on");
  if (controls.relearning) {
    yield notice("warn", "Learning again", `${count(controls.relearning)} rounds to go`);
  }
  if (controls.excluded.length) {
    yield notice("warn", "Labels excluded", `from ${controls.excluded.join(", ")}`);
  }
  if (!examples) yield notice("quiet", "No data yet", "no example has arrived");
}

function figures({ windows, runtime, examples, error_rate, alarms, state }) {
  const [latest, recent, all] = ["1k", "10k", "all"].map((name) => windows[name].overall);
  const over = ({ labels }) => (labels ? `last ${count(labels)} labels` : "no labels yet");
  const toneOf = (name) => (alarms.some((alarm) => alarm.name === name) ? "bad" : "");
  const figure = (title, value, first, second, tone = "") =>
    el(
      "div.card",
      el("h2.quiet", title),
      el(`b.${tone}`, value),
      el("small", first),
      el("small", second),
    );
  const good = recent.false_positives + recent.true_negatives;
  const bad = recent.false_negatives + recent.true_positives;
  return [
    figure(
      "Error rate",
      percent(latest.error_rate),
      `${percent(error_rate)} since the start`,
      over(latest),
      toneOf("error_rate"),
    ),
    figure(
      "False positives",
      percent(recent.false_positive_rate),
      `${count(recent.false_positives)} of ${count(good)} good flagged`,
      over(recent),
    ),
    figure(
      "Recall",
      percent(recent.recall),
      `${count(recent.false_negatives)} of ${count(bad)} bad missed`,
      `precision ${percent(recent.precision)}`,
    ),
    figure(
      "AUC",
      fixed(recent.auc),
      `calibration off by ${percent(recent.calibration_error)}`,
      over(recent),
    ),
    figure(
      "Examples",
      examples < 1e7 ? count(examples) : compact(examples),
      `${percent(all.labelled_share)} have a label`,
      all.assumed ? `${count(all.assumed)} more assumed good` : `${count(all.mistakes)} mistakes`,
    ),
    figure(
      "Examples a second",
      count(state === "stopped" ? 0 : runtime.examples_per_second),
      runtime.lag == null ? "lag unknown" : `lag ${count(runtime.lag)} records`,
      runtime.latency
        ? `99% scored in ${duration(runtime.latency.p99)}`
        : `last round ${duration(runtime.round_seconds)}`,
      toneOf("lag_growing"),
    ),
  ];
}
