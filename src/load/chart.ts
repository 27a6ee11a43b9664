// A report's timeline as one self-contained SVG, or as an HTML page around it. Neither holds a script.
import { LOAD_FIELDS } from "./plan.js";
import { describePlan, type Report, type Sample, tablesOf, verdictOf } from "./report.js";

type Measure = Exclude<keyof Sample, "phase">;

type Attributes = Record<string, string | number>;

interface Panel {
  title: string;
  series: { key: Measure; label?: string; dots?: boolean }[];
}

const PANELS: Panel[] = [
  {
    title: "Flip to watcher, ms",
    series: [
      { key: "flipP50Ms", label: "median" },
      { key: "flipMaxMs", label: "slowest", dots: true },
    ],
  },
  {
    title: "Slowest join and leave, ms",
    series: [
      { key: "joinMaxMs", label: "to passing", dots: true },
      { key: "leaveMaxMs", label: "to gone", dots: true },
    ],
  },
  { title: "Nodes up", series: [{ key: "nodes" }] },
  { title: "False failures, ghosts and lost updates so far", series: [{ key: "faults" }] },
  { title: "Leader changes so far", series: [{ key: "leaderChanges" }] },
  { title: "Catalog writes a second", series: [{ key: "catalogWritesPerSecond" }] },
  { title: "Gossip sent per node, bytes a second", series: [{ key: "gossipBytesSentPerNodePerSecond" }] },
  { title: "Generator: worst event-loop lag, ms", series: [{ key: "lagMaxMs" }] },
  { title: "Generator: % of a core", series: [{ key: "cpuPercent" }] },
];

const SERVER_PANELS: Panel[] = [
  { title: "Busiest server: % of a core", series: [{ key: "serverCpuPercent" }] },
  { title: "Largest server: memory, MB", series: [{ key: "serverMemoryMb" }] },
  { title: "Raft commit, mean ms", series: [{ key: "raftCommitMs" }] },
  { title: "Longest gossip queue on a server", series: [{ key: "gossipQueue" }] },
];

/** What one panel shows, in the units of its axes. */
interface Plot {
  title: string;
  lines: { label?: string; dots?: boolean; points: [x: number, y: number][] }[];
  end: number;
  unit: string;
  /** Stretches of the horizontal axis that are not part of the result. */
  shaded: [from: number, to: number][];
}

/** Blue and orange, which stay apart in every common kind of colour blindness. */
const COLOURS = ["#0b62a4", "#d9730d"];
const [INK, FAINT_INK, GRID, SHADE, ALARM] = ["#1f2328", "#59636e", "#d8dee4", "#f0f2f4", "#b3261e"];
const WIDTH = 960;
const MARGIN = 20;
const LINE_HEIGHT = 20;
const CELL = { width: 470, height: 180 };
const PLOT = { left: 44, top: 30, width: 396, height: 116 };
const HEADING_CHARACTERS = 130;
const CHARACTER_WIDTH = 7;

/** Markup's own characters become entities. Control characters, which XML forbids even so, are replaced. */
const escape = (text: string): string =>
  text.replace(/[&<>"']/g, (mark) => `&#${mark.charCodeAt(0)};`).replace(/[\p{Cc}\ufffe\uffff]/gu, "\ufffd");

function element(name: string, attributes: Attributes, ...children: string[]): string {
  const listed = Object.entries(attributes).map(
    ([key, value]) => ` ${key}="${typeof value === "number" ? Number(value.toFixed(1)) : escape(value)}"`,
  );
  return `<${name}${listed.join("")}>${children.join("")}</${name}>`;
}

const label = (text: string, x: number, y: number, more: Attributes = {}): string =>
  element("text", { x, y, ...more }, escape(text));

/** The least of 1, 2 and 5 times a power of ten that is no smaller than `least`, and at least 1. */
function roundStep(least: number): number {
  const power = 10 ** Math.max(0, Math.floor(Math.log10(least)));
  return [1, 2, 5, 10].find((factor) => factor * power >= least)! * power;
}

function ticks(step: number, upTo: number): number[] {
  return Array.from({ length: Math.floor(upTo / step) + 1 }, (_, index) => index * step);
}

function overTime({ title, series }: Panel, timeline: Sample[]): Plot {
  const seconds = Math.max(1, timeline.at(-1)?.seconds ?? 0);
  const [unit, unitSeconds] = seconds > 180 ? ["min", 60] : ["s", 1];
  const timeOf = (sample: Sample | undefined): number => (sample?.seconds ?? 0) / unitSeconds;
  const lines = series.map(({ key, ...style }) => ({
    ...style,
    points: timeline.flatMap((sample): [number, number][] =>
      sample[key] === null ? [] : [[timeOf(sample), sample[key]]],
    ),
  }));
  const shaded: Plot["shaded"] = [];
  timeline.forEach((sample, at) => {
    if (sample.phase === "holding") return;
    if (at > 0 && timeline[at - 1]!.phase !== "holding") shaded.at(-1)![1] = timeOf(sample);
    else shaded.push([timeOf(timeline[at - 1]), timeOf(sample)]);
  });
  return { title, lines, end: seconds / unitSeconds, unit, shaded };
}

/** Latency against load. What lies beyond the last step that held is shaded. */
function overLoad({ plan: { search }, steps, limit }: Report): Plot[] {
  if (!search || steps.length === 0) return [];
  const field = LOAD_FIELDS[search.raises];
  const end = steps.at(-1)!.load[field];
  const unit = { nodes: "", flips: "/s", churn: "/min" }[search.raises];
  const titles = { flipToWatcher: "Flip to watcher", joinToPassing: "Join to passing" };
  return (["flipToWatcher", "joinToPassing"] as const).map((latency) => ({
    title: `${titles[latency]}, ms, against ${search.raises}`,
    lines: (["p50", "p99"] as const).map((label) => ({
      label,
      points: steps.flatMap(({ load, latencyMs }): [number, number][] => {
        const ms = latencyMs[latency][label];
        return ms === null ? [] : [[load[field], ms]];
      }),
    })),
    end,
    unit,
    shaded: [[limit?.lastHeld?.[field] ?? 0, end]],
  }));
}

function drawPlot({ title, lines, end, unit, shaded }: Plot): string[] {
  const highest = Math.max(1, ...lines.flatMap(({ points }) => points.map(([, value]) => value)));
  const valueStep = roundStep(highest / 4);
  const top = Math.ceil(highest / valueStep) * valueStep;
  const x = (along: number): number => PLOT.left + (along / end) * PLOT.width;
  const y = (value: number): number => PLOT.top + (1 - value / top) * PLOT.height;
  const shade = ([from, to]: [number, number]): string =>
    element("rect", { x: x(from), y: PLOT.top, width: x(to) - x(from), height: PLOT.height, fill: SHADE });

  let legendLeft = x(end);
  const legend = lines.toReversed().flatMap(({ label: name }, fromEnd) => {
    if (!name) return [];
    legendLeft -= name.length * CHARACTER_WIDTH + 24;
    const fill = COLOURS[lines.length - 1 - fromEnd]!;
    return [element("circle", { cx: legendLeft + 8, cy: 14, r: 4, fill }), label(name, legendLeft + 16, 18)];
  });
  const marks = lines.flatMap(({ points: values, dots }, index) => {
    const colour = COLOURS[index]!;
    const points = values.map(([along, value]) => [x(along), y(value)]);
    if (dots || points.length === 1)
      return points.map(([cx, cy]) => element("circle", { cx: cx!, cy: cy!, r: 1.8, fill: colour }));
    const path = points.map((point) => point.map((value) => value.toFixed(1)).join()).join(" ");
    return element("polyline", { points: path, fill: "none", stroke: colour, "stroke-width": 1.5 });
  });
  return [
    ...shaded.map(shade),
    label(title, 0, 18, { "font-weight": "bold", fill: INK }),
    ...legend,
    ...ticks(valueStep, top).flatMap((value) => [
      element("line", { x1: x(0), x2: x(end), y1: y(value), y2: y(value), stroke: GRID }),
      label(value >= 1000 ? `${value / 1000}k` : String(value), x(0) - 6, y(value) + 4, {
        "text-anchor": "end",
      }),
    ]),
    ...ticks(roundStep(end / 7), end).map((along) =>
      label(`${along} ${unit}`, x(along), y(0) + 16, { "text-anchor": "middle" }),
    ),
    ...marks,
  ];
}

export function svgChart(report: Report): string {
  const fill = report.problems.length > 0 ? ALARM : INK;
  const wrapped = (text: string): string[] =>
    text.match(new RegExp(`\\S.{0,${HEADING_CHARACTERS}}(?!\\S)`, "g")) ?? [];
  const heading: { text: string; style: Attributes }[] = [
    { text: describePlan(report), style: { "font-size": 15, "font-weight": "bold", fill: INK } },
    ...verdictOf(report)
      .flatMap(wrapped)
      .map((text) => ({ text, style: { "font-size": 13, fill } })),
    { text: `${report.run}, ${report.startedAt}. Shading marks where no load was held.`, style: {} },
  ];
  const panelsTop = MARGIN + heading.length * LINE_HEIGHT + 10;
  const ofServers = SERVER_PANELS.map((panel) => overTime(panel, report.timeline)).filter(
    ({ lines }) => lines[0]!.points.length > 0,
  );
  const plots = [
    ...overLoad(report),
    ...PANELS.map((panel) => overTime(panel, report.timeline)),
    ...ofServers,
  ];
  const height = panelsTop + Math.ceil(plots.length / 2) * CELL.height;
  const panels = plots.map((plot, index) => {
    const [left, top] = [MARGIN + (index % 2) * CELL.width, panelsTop + Math.floor(index / 2) * CELL.height];
    return element("g", { transform: `translate(${left} ${top})` }, ...drawPlot(plot));
  });
  return element(
    "svg",
    {
      xmlns: "http://www.w3.org/2000/svg",
      viewBox: `0 0 ${WIDTH} ${height}`,
      width: WIDTH,
      height,
      role: "img",
      "font-family": "Helvetica, Arial, sans-serif",
      "font-size": 12,
      fill: FAINT_INK,
    },
    element("title", {}, escape(`tsagent bench: ${describePlan(report)}`)),
    element("rect", { width: WIDTH, height, fill: "#fff" }),
    ...heading.map(({ text, style }, row) => label(text, MARGIN, MARGIN + 12 + row * LINE_HEIGHT, style)),
    ...panels,
  );
}

export function htmlChart(report: Report): string {
  const row = (cells: string[], index: number): string =>
    element("tr", {}, ...cells.map((cell) => element(index === 0 ? "th" : "td", {}, escape(cell))));
  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>${escape(report.run)}</title>
<style>
body { font: 14px Helvetica, Arial, sans-serif; color: ${INK}; background: #fff; max-width: ${WIDTH}px; margin: auto }
svg { max-width: 100%; height: auto }
table { border-collapse: collapse; display: inline-table; vertical-align: top; margin: ${MARGIN}px }
th, td { text-align: left; padding: 4px 16px 4px 0; border-bottom: 1px solid ${GRID} }
</style>
${svgChart(report)}
${tablesOf(report)
  .map((rows) => element("table", {}, ...rows.map(row)))
  .join("\n")}
</html>`;
}
