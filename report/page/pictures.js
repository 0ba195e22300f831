// The three pictures: lanes against time, the address among the allocations, and the host's calls on their streams.
import { classes, html, span, svg } from "./elements.js";
import { hasLane, histories, links, report } from "./position.js";

/** @import { Region, Source } from "./trace.d.ts" */

/**
 * One rectangle for each run of steps in which a lane is in the mask.
 * @type {(masks: number[], lanes: number) => string}
 */
function makeRunsPath(masks, lanes) {
  let path = "";
  for (let lane = 0; lane < lanes; lane++) {
    for (let step = 0, start = 0; step <= masks.length; step++) {
      if (step < masks.length && hasLane(masks[step], lane)) continue;
      if (step > start) path += `M${start} ${lane}H${step}v0.8H${start}z`;
      start = step + 1;
    }
  }
  return path;
}

/** @param {number} index Of a history. */
export function drawDivergence(index) {
  const { steps, threads, faulted } = histories[index];
  const across = (/** @type {number} */ step) => `${(100 * (step + 0.5)) / steps.length}%`;
  const layer = (/** @type {string} */ name, /** @type {number[]} */ masks) =>
    svg("path", { class: name, d: makeRunsPath(masks, threads.length) });
  const dot = (/** @type {string} */ name, /** @type {number} */ step, /** @type {number} */ lane) =>
    html("i", { class: name, style: `left: ${across(step)}; top: ${(100 * (lane + 0.4)) / 32}%` });
  const masks = (/** @type {"active" | "executed"} */ kind) => steps.map((step) => step[kind]);
  return [
    svg(
      "svg",
      {
        viewBox: `0 0 ${steps.length} 32`,
        preserveAspectRatio: "none",
        role: "img",
        "aria-label": "Lanes against time",
      },
      layer("skipped", masks("active")),
      layer("ran", masks("executed")),
    ),
    ...[...threads.keys()].filter((lane) => hasLane(faulted, lane)).map((lane) => dot("bad", steps.length - 1, lane)),
    html("b", { id: "now" }),
    html("b", { id: "followed" }),
    ...links.map(({ position }) => position?.history === index && dot("link", position.step, position.lane)),
  ];
}

/** @param {Region} region Its height grows with the logarithm of its size, so that bytes and gibibytes both show. */
function makeRegionRow({ kind, start, size, text, base, mark }) {
  const height = kind === "gap" ? 20 + Math.log2(size) / 2 : 26 + Math.log2(size + 1);
  const depth = Math.min(Math.max(mark?.depth ?? 0, 0.04), 0.96);
  const label = html("div", {}, text, base && span("tag", "the pointer's buffer"));
  const address = mark && html("strong", {}, `◀ the fault: ${mark.address}`);
  return html(
    "div",
    { class: classes({ region: true, [kind]: true, base, marked: mark }), style: `min-height: ${height}px` },
    span("start", kind === "gap" ? "" : start),
    html("div", { class: "extent" }, mark && html("i", { style: `top: ${100 * depth}%` })),
    html("div", { class: "label" }, ...(depth < 0.5 ? [address, label] : [label, address])),
  );
}

export const drawMemory = () => [
  ...report.regions.map(makeRegionRow),
  html("p", { class: "note" }, "Addresses grow downwards. Heights are logarithmic."),
];

/** @param {(source: Source | null, text: string) => Node} makeLocationLink */
export function drawCalls(makeLocationLink) {
  const streams = [...new Set(report.calls.map((call) => call.stream))].sort((one, other) => one - other);
  const rails = (/** @type {number} */ used, kind = "") =>
    span("rails", ...streams.map((stream) => span("rail", stream === used && html("i", { class: kind }))));
  const named = streams.map((stream) => (stream === 0 ? "the default stream" : `stream ${stream}`)).join(", ");
  return [
    ...report.calls.flatMap(({ kind, text, locationText, source, stream, skipped, faulted, involved }) => [
      skipped !== "" && html("div", { class: "call more" }, rails(-1), html("div", {}, skipped)),
      html(
        "div",
        { class: classes({ call: true, faulted, involved }) },
        rails(stream, kind),
        html("div", {}, span("what", text), " ", span("where", makeLocationLink(source, locationText))),
      ),
    ]),
    html("p", { class: "note" }, `Oldest first, on ${named}${streams.length > 1 ? ", from left to right" : ""}.`),
  ];
}
