// The ledger, and the tables.

import { $, bar, el, fill, inert, part, table } from "./dom.js";
import { count, duration, fixed, percent, signed } from "./format.js";
import { key } from "./plot.js";

// The entries that add up to each account's total.
const ACCOUNTS = {
  Examples: {
    total: "accepted",
    tones: {
      joined: "accent",
      assumed: "other",
      waiting: "warn",
      expired: "bad",
      evicted: "bad",
      repeated: "quiet",
    },
  },
  Labels: {
    total: "received",
    tones: {
      joined: "accent",
      waiting: "warn",
      orphaned: "bad",
      conflicting: "other",
      duplicate: "quiet",
      excluded: "quiet",
    },
  },
};

const VERDICTS = { better: "good", worse: "bad", undecided: "quiet" };

export function showTables(status) {
  fill(
    $("ledger"),
    Object.keys(ACCOUNTS).map((name) => account(name, status.ledger)),
    footnote(status),
  );
  fill($("sources"), sources(status));
  fill($("learners"), learners(status));
  fill($("shards"), shards(status));
}

function account(name, ledger) {
  const { total, tones } = ACCOUNTS[name];
  const counts = ledger[name.toLowerCase()];
  const entries = Object.keys(tones).filter((entry) => counts[entry]);
  return el(
    "div.account",
    el("p", name, el("span.quiet", `${count(counts[total])} ${total}`)),
    el(
      "span.bar",
      entries.map((entry) => part(counts[entry] / counts[total], tones[entry])),
    ),
    el(
      "div.legend",
      entries.map((entry) => key(tones[entry], entry, count(counts[entry]))),
    ),
  );
}

function footnote({ label_delay: delay, rejected, rejects }) {
  const kinds = Object.entries(rejects).map(([kind, n]) => `${count(n)} ${kind}`);
  return el(
    "small",
    delay && `Half of the labels come within ${duration(delay.p50)}. `,
    rejected ? el("span.warn", `Rejected: ${kinds.join(", ")}.`) : "Nothing was rejected.",
  );
}

function sources({ sources, windows }) {
  const { by_source, by_label_source } = windows["10k"];
  const qualities = new Map(Object.entries(by_source)); // a source may be called "constructor"
  const name = (source) => (source ? inert(source) : el("span.quiet", "(not named)"));
  const rates = (quality = {}) =>
    [quality.error_rate, quality.false_positive_rate, quality.recall].map((rate) => percent(rate));
  const headings = (...first) =>
    [...first, "Error", "False pos.", "Recall"].map((text, i) => [text, i ? "number" : "rest"]);
  const arrivals = Object.entries(sources)
    .sort(([, a], [, b]) => b - a)
    .map(([source, n]) => [name(source), count(n), ...rates(qualities.get(source))]);
  const labellers = Object.entries(by_label_source)
    .sort(([, a], [, b]) => b.labels - a.labels)
    .map(([source, quality]) => [name(source), count(quality.labels), ...rates(quality)]);
  // Files often give a label its example's source, and the second table would repeat the first.
  const distinct = Object.keys(by_label_source).some((source) => source && !qualities.has(source));
  return [
    table(headings("Source", "Examples"), arrivals, "No examples yet"),
    distinct && table(headings("Label source", "Labels"), labellers),
  ];
}

function learners({ model, windows }) {
  const { overall, challengers } = windows["10k"];
  const headings = [["Learner"], ["Error", "number"], ["Difference", "number"], ["", "number"]];
  const points = (share) => signed(100 * share);
  // Comparisons go by the score's sign, which the threshold and overrides do not touch.
  const error = challengers[0]?.champion_error_rate ?? overall.error_rate;
  const rows = challengers.map((each) => [
    each.learner,
    percent(each.error_rate),
    each.labels ? `${points(each.low)} to ${points(each.high)}` : "",
    el(`span.${VERDICTS[each.verdict]}`, each.verdict),
  ]);
  return [
    table(headings, [[model.champion, percent(error), "", el("span.accent", "champion")], ...rows]),
    el(
      "small",
      model.challengers.length
        ? "A difference is a 95% interval in percentage points, on the same recent examples."
        : "Name challengers in the config to compare them here.",
    ),
  ];
}

function shards({ runtime, round }) {
  const headings = [
    ["Actor"],
    ["Share of a core", "rest"],
    ["", "number"],
    ["Examples held", "number"],
  ];
  const row = (name, busy, held) => [
    name,
    bar(busy, busy > 0.9 ? "warn" : "accent"),
    `${Math.round(100 * busy)}%`,
    held,
  ];
  return [
    table(headings, [
      ...runtime.shards.map((shard, i) => row(`shard ${i}`, shard.busy, count(shard.held))),
      row("compaction", runtime.compaction_busy, ""),
    ]),
    el("small", `Round ${count(round)}. Recoveries in this run: ${count(runtime.recoveries)}.`),
  ];
}

export function showLists({ novelty, windows }, { novel, mistakes }) {
  const example = ({ url, id }) => inert(url ?? id);
  fill(
    $("novel"),
    table(
      [
        ["Example", "rest"],
        ["Novelty", "number"],
      ],
      novel.map((each) => [example(each), fixed(each.novelty)]),
      novelty ? "No novelties yet" : "Novelty is switched off",
    ),
  );
  const kind = ({ label }) => (label ? el("span.bad", "missed") : el("span.warn", "false alarm"));
  fill(
    $("mistakes"),
    table(
      [["Example", "rest"], ["Was"], ["P(bad)", "number"]],
      mistakes.map((each) => [example(each), kind(each), fixed(each.probability, 2)]),
      windows.all.overall.labels ? "No mistakes yet" : "No labels yet",
    ),
  );
}
