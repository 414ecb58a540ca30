// The overview's drawings.

import { number, percent, svg } from "./dom.js";

// Steps of the golden angle keep neighbouring classes' hues far apart.
const hue = (index) => ({ "--hue": (215 + 137.5 * index) % 360 });
// Long names often differ only in their ends.
const short = (label) => label.replace(/^(.{7}).{2,}(.{8})$/u, "$1…$2");

export function map({ anchors, points }) {
  const dot = (point) => svg(
    "circle",
    { cx: 270 * point.x, cy: 270 * point.y, r: 3, class: point.given ? "given" : null, style: hue(point.colour) },
    svg("title", {}, `${point.id}: ${point.predicted} (${point.given ? "given" : percent(point.score)})\n${point.text}`),
  );
  const name = ({ x, y, label }, index) => {
    const anchor = x > 0.08 ? "start" : x < -0.08 ? "end" : "middle";
    return svg("text", { x: 282 * x, y: 290 * y + 6, "text-anchor": anchor, style: hue(index) }, short(label), svg("title", {}, label));
  };
  const label = "A map of the texts, each by its class, and nearer the middle where it is in doubt";
  return svg("svg", { viewBox: "-480 -315 960 630", class: "map", role: "img", "aria-label": label }, points.map(dot), anchors.map(name));
}

/** The estimate with its interval, and the accepted share, against the number of labels. */
export function progress(history, nodes) {
  const last = history.at(-1);
  const x = (round) => 46 + (430 * round.labelled) / Math.max(last.labelled, 1);
  const y = (share) => 310 - 295 * share;
  const path = (rounds, share) => rounds.map((round) => `${x(round)},${y(share(round))}`).join(" ");
  const line = (kind, rounds, share) => svg(
    "g",
    { class: kind },
    svg("polyline", { points: path(rounds, share) }),
    rounds.map((round) => svg("circle", { cx: x(round), cy: y(share(round)), r: 2.5 }, svg("title", {}, `${number(round.labelled)} labels: ${percent(share(round))}`))),
  );
  const audited = history.filter((round) => round.accuracy);
  const band = `${path(audited, (round) => round.accuracy.high)} ${path(audited.toReversed(), (round) => round.accuracy.low)}`;
  const rule = (share) => [
    svg("line", { x1: 46, x2: 476, y1: y(share), y2: y(share) }),
    svg("text", { x: 40, y: y(share) + 4, "text-anchor": "end" }, percent(share)),
  ];
  return svg(
    "svg",
    { viewBox: "0 0 490 340", class: "progress", role: "img", "aria-label": `The figures above, at each number of labels up to ${last.labelled}` },
    [0, 0.25, 0.5, 0.75, 1].map(rule),
    svg("text", { x: 46, y: 332 }, "0"),
    svg("text", { x: 476, y: 332, "text-anchor": "end" }, `${number(last.labelled)} labels`),
    svg("polygon", { points: band }),
    line("own", history.filter((round) => round.cross_validated), (round) => round.cross_validated.mean),
    line("accepted", audited, (round) => round.accepted / Math.max(1, nodes - round.labelled)),
    line("accuracy", audited, (round) => round.accuracy.mean),
  );
}
