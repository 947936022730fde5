// The graph, drawn at the places that Graphviz chose, with panning and zooming.

const GRAPH_MARGIN = 20;
// Below this the labels can't be read, so a large graph starts out scrolled, not shrunk.
const READABLE_SCALE = 0.65;
const COMFORTABLE_SCALE = 0.85;

function graphPicture({layout, boxes, plan}, heading) {
  const numbers = (text) => text.split(",").map(Number);
  const [, , width, height] = numbers(layout.bb);
  // Graphviz's y axis points up.
  const point = (text) => [numbers(text).at(-2), height - numbers(text).at(-1)];
  const objects = layout.objects ?? [];
  const boxOf = (object) => boxes[Number(object.name.slice(1))];

  // These are drawn last, so that no arrow strikes one through.
  const headings = [];
  const groups = objects.filter((object) => object.bb).map(({name, bb}) => {
    const kernel = Number(name.slice("cluster".length));
    const [left, bottom, right, top] = numbers(bb);
    const {skeleton} = plan.kernels[kernel];
    headings.push(
      svg("text", {class: `heading ${skeleton}`, x: left + 9, y: height - top + 16}, heading(kernel)));
    return svg("g", {class: `group ${skeleton}`, "data-kernel": kernel},
      svg("title", {}, heading(kernel)),
      svg("rect", {x: left, y: height - top, width: right - left, height: top - bottom, rx: 8}));
  });

  const arrows = (layout.edges ?? []).filter((edge) => edge.pos).map(({tail, head, pos}) => {
    const [from, to] = [boxOf(objects[tail]), boxOf(objects[head])];
    const [tip, start, ...curve] = pos.split(" ").map(point);
    const kind = to.kind === "guard" ? "check" : from.kernel !== to.kernel ? "stored" : "";
    return svg("path", {class: `arrow ${kind}`, d: `M${start}C${curve.join(" ")}L${tip}`,
                        "marker-end": "url(#tip)"});
  });

  const nodes = objects.filter((object) => object.pos).map((object) => {
    const {kind, kernel, title, detail, tooltip} = boxOf(object);
    const [w, h] = [object.width * 72, object.height * 72];
    return svg("g", {class: `box ${kind} ${plan.kernels[kernel]?.skeleton ?? ""}`,
                     "data-kernel": kernel < 0 ? null : kernel,
                     transform: `translate(${point(object.pos)})`},
      svg("title", {}, tooltip),
      svg("rect", {x: -w / 2, y: -h / 2, width: w, height: h,
                   rx: kind === "op" || kind === "weight" ? 4 : h / 2}),
      svg("text", {y: detail ? -6.5 : 0}, title),
      svg("text", {class: "detail", y: title ? 8 : 0}, detail));
  });

  const tip = svg("marker", {id: "tip", viewBox: "0 0 7 6", refX: 7, refY: 3, markerWidth: 7,
                             markerHeight: 6, markerUnits: "userSpaceOnUse", orient: "auto"},
    svg("path", {d: "M0 0L7 3L0 6z", fill: "context-stroke"}));
  const frame = [-GRAPH_MARGIN, -GRAPH_MARGIN, width + 2 * GRAPH_MARGIN, height + 2 * GRAPH_MARGIN];
  return svg("svg", {viewBox: frame.join(" ")}, tip, groups, arrows, nodes, headings);
}

// Fills the graph's pane. Gives a function that marks one kernel and brings it into view.
function showGraph(data, heading, choose) {
  const viewport = byId("viewport");
  if (!data.layout) {
    viewport.append(html("p", {class: "faint"}, `The graph is not drawn: ${data.why_no_layout}.`));
    byId("zoom").hidden = true;
    return () => {};
  }
  const picture = viewport.appendChild(graphPicture(data, heading));
  const {width, height} = picture.viewBox.baseVal;
  const fitWidth = () => Math.min(1.25, (viewport.offsetWidth - 18) / width);
  const fitAll = () => Math.min(fitWidth(), (viewport.offsetHeight - 2) / height);

  let scale = 1;
  function zoom(wanted, x = viewport.clientWidth / 2, y = viewport.clientHeight / 2) {
    const ratio = Math.min(3, Math.max(Math.min(fitAll(), 0.2), wanted)) / scale;
    const [left, top] = [(viewport.scrollLeft + x) * ratio - x, (viewport.scrollTop + y) * ratio - y];
    scale *= ratio;
    filled(picture, {width: width * scale, height: height * scale}, []);
    viewport.scrollTo(left, top);
  }
  const fitsAcross = fitWidth() >= READABLE_SCALE;
  zoom(Math.max(fitAll(), Math.min(fitsAcross ? fitWidth() : Infinity, COMFORTABLE_SCALE)), 0, 0);
  byId("zoom-in").onclick = () => zoom(scale * 1.3);
  byId("zoom-out").onclick = () => zoom(scale / 1.3);
  byId("zoom-fit").onclick = () => zoom(fitAll());
  viewport.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const {left, top} = viewport.getBoundingClientRect();
    zoom(scale * Math.exp(-event.deltaY / 300), event.clientX - left, event.clientY - top);
  }, {passive: false});

  let dragged = 0;
  viewport.onpointerdown = () => { dragged = 0; };
  viewport.onpointermove = ({buttons, pointerType, movementX, movementY}) => {
    if (buttons !== 1 || pointerType !== "mouse") return;
    dragged += Math.abs(movementX) + Math.abs(movementY);
    viewport.scrollBy(-movementX, -movementY);
  };
  picture.onclick = ({target}) => {
    const part = target.closest("[data-kernel]");
    if (part && dragged < 5) choose(Number(part.dataset.kernel));
  };

  return (kernel) => {
    picture.querySelector(".chosen")?.classList.remove("chosen");
    const group = picture.querySelector(`.group[data-kernel="${kernel}"]`);
    if (!group) return;
    group.classList.add("chosen");
    const [it, pane] = [group.getBoundingClientRect(), viewport.getBoundingClientRect()];
    if (it.top < pane.top || it.bottom > pane.bottom || it.left < pane.left || it.right > pane.right) {
      group.scrollIntoView({block: "center", inline: "center"});
    }
  };
}
