// A kernel's three tile levels, each drawn as a magnified corner of the one before it.

const TILE_SIDE = 78;
const TILE_PITCH = 155;
const TILE_NOTES = {
  cpu: ["cache block", "L1 panel", "registers"],
  gpu: ["workgroup", "subgroup", "fragment or thread"],
};

// The rectangle that a kernel's tiles cut up, and how many of them it has.
function problemOf({skeleton, extents}) {
  const product = (sizes) => sizes.reduce((a, b) => a * b, 1);
  if (skeleton === "matmul") {
    const [m, n, k] = extents.slice(-3);
    return {m, n, k, count: product(extents.slice(0, -3)), note: "m × n × k"};
  }
  if (skeleton === "matvec") return {m: 1, n: extents[0], k: extents[1], count: 1, note: "m × n × k"};
  if (skeleton === "scatter" || skeleton === "sort") {
    return {m: product(extents.slice(0, -2)), n: extents.at(-2), count: 1, note: "rows × sources"};
  }
  if (skeleton === "attention") {
    const [m, n, k] = extents.slice(-4);
    return {m, n, k, count: product(extents.slice(0, -4)), note: "queries × keys × depth"};
  }
  return {m: product(extents.slice(0, -1)), n: extents.at(-1), count: 1, note: "rows × elements"};
}

function problemText(kernel) {
  const {m, n, k, count} = problemOf(kernel);
  return (count === 1 ? "" : `${count} of `) + [m, n, k].filter((size) => size !== undefined).join("×");
}

function gridLines(x, width, height, whole, part) {
  // Lines closer than this would merge into a blot.
  const positions = (length, all, each) => {
    const pitch = (length * each) / all;
    if (!(pitch >= 2.5)) return [];
    return Array.from({length: Math.max(0, Math.ceil(all / each) - 1)}, (_, i) => (i + 1) * pitch);
  };
  return [...positions(width, whole.n, part.n).map((at) => `M${x + at} 0v${height}`),
          ...positions(height, whole.m, part.m).map((at) => `M${x} ${at}h${width}`)].join("");
}

function tilePicture(kernel, gpu) {
  const problem = problemOf(kernel);
  const levels = [{name: "problem", ...problem}, ...["macro", "midi", "micro"].map((name, i) =>
    ({name, ...kernel.tiles[name], note: TILE_NOTES[gpu ? "gpu" : "cpu"][i]}))];
  // Long, thin tiles are squeezed so that they stay visible.
  const shapes = levels.map(({m, n}) => {
    const side = (size) => TILE_SIDE * Math.max(0.22, size / Math.max(m, n, 1));
    return {width: side(n), height: side(m)};
  });
  const bottom = Math.max(...shapes.map(({height}) => height));
  const parts = levels.map((level, i) => {
    const x = i * TILE_PITCH;
    const {width, height} = shapes[i];
    const next = levels[i + 1];
    const share = (axis) => Math.min(1, next[axis] / Math.max(level[axis], 1));
    const corner = next && {width: Math.max(2, width * share("n")), height: Math.max(2, height * share("m"))};
    const size = [level.m, level.n, ...("k" in problem ? [level.k] : [])].join("×");
    return svg("g", {"data-level": level.name},
      svg("rect", {class: "whole", x, width, height}),
      next ? [
        svg("path", {class: "grid", d: gridLines(x, width, height, level, next)}),
        svg("path", {class: "lens", d: `M${x + corner.width} 0H${x + TILE_PITCH}` +
                                       `V${shapes[i + 1].height}L${x + corner.width} ${corner.height}z`}),
        svg("rect", {class: "part", x, ...corner}),
      ] : svg("path", {class: "grid", d: gridLines(x, width, height, level, {m: 1, n: 1})}),
      svg("text", {class: "level", x, y: bottom + 17}, level.name),
      svg("text", {x, y: bottom + 32}, size),
      svg("text", {class: "note", x, y: bottom + 46}, level.note));
  });
  return svg("svg", {class: "tiles", role: "img", "aria-label": "Tile levels",
                     viewBox: `-1 -1 ${4 * TILE_PITCH - 20} ${bottom + 52}`}, parts);
}
