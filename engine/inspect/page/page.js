// The header, the list of kernels, and the chosen kernel's details.

const data = JSON.parse(byId("data").textContent);
const {plan, profile} = data;
const times = profile?.kernels.length ? profile.kernels : null;
const total = (field) => plan.kernels.reduce((sum, kernel) => sum + kernel[field], 0);
const fileLink = (name) => html("a", {href: encodeURIComponent(name)}, name);
let chosen = -1;
let chosenSuffix = null;

function showHeader() {
  document.title = `${data.title} · Andon`;
  byId("title").textContent = data.title;
  const facts = [
    plan.target,
    `${plan.kernels.length} kernel${plan.kernels.length === 1 ? "" : "s"}`,
    ...Object.entries(plan.sizes).map(([name, value]) =>
      `${name} = ${value}${plan.assumed.includes(name) ? " (assumed)" : ""}`),
    operationsText(total("operations")),
    `${bytesText(total("bytes"))} moved`,
    `${bytesText(plan.scratch_bytes)} scratch`,
    ...(profile ? [`${secondsText(profile.seconds)} a call on ${profile.device}`] : []),
  ];
  byId("summary").append(...facts.map((fact) => html("span", {}, fact)));
  byId("files").lastElementChild.append(...data.files.map((name) => html("li", {}, fileLink(name))));
}

// There is room for few words, and the user's own names tell kernels apart best.
function summaryOf(ops) {
  const names = ops.map(({name}) => name).filter(Boolean);
  return [...new Set(names.length > 0 ? names : ops.map(({op}) => op))].join(", ");
}

function showList() {
  const costs = plan.kernels.map((kernel, i) => (times ? times[i].seconds : kernel.operations));
  const most = costs.reduce((a, b) => Math.max(a, b), Number.MIN_VALUE);
  const items = plan.kernels.map((kernel, i) => html("li", {},
    html("button", {class: kernel.skeleton, "data-kernel": i, click: () => choose(i)},
      html("span", {}, html("b", {}, `${i} ${kernel.skeleton}`),
        kernel.guards.length > 0 && html("span", {class: "guarded"}, "guard")),
      html("span", {class: "faint"}, (times ? secondsText : operationsText)(costs[i])),
      html("span", {class: "ops faint"}, summaryOf(kernel.ops)),
      html("span", {class: "bar", style: `--share: ${(100 * costs[i]) / most}%`}))));
  filled(byId("kernels"), {}, items);

  const searched = plan.kernels.map(({skeleton, ops, reads, writes}) =>
    [skeleton, ...ops.flatMap(({op, name}) => [op, name]), ...reads, ...writes].join("\n").toLowerCase());
  byId("filter").oninput = ({target}) => {
    items.forEach((item, i) => { item.hidden = !searched[i].includes(target.value.toLowerCase()); });
  };
  byId("kernels").parentElement.onkeydown = (event) => {
    const step = {ArrowDown: 1, ArrowUp: -1}[event.key];
    if (!step) return;
    event.preventDefault();
    let next = chosen + step;
    while (items[next]?.hidden) next += step;
    if (items[next]) choose(next);
  };
}

// A long name breaks between its parts, not within a word.
const codeText = (text) =>
  html("code", {}, text.split(/(?<=[./])/).flatMap((part) => [part, html("wbr", {})]));

function sourceText({op, name, file, line}) {
  const fileName = file.split("/").pop();
  const place = line <= 0 ? fileName : fileName === data.title ? `line ${line}` : `${fileName}:${line}`;
  return [codeText(name ? `${name} = ${op}` : op),
          html("span", {class: "place faint", title: file}, ` ${place}`)];
}

function section(title, items, attributes = {}) {
  return items.length > 0 && html("div", attributes,
    html("h3", {}, title), html("ul", {}, items.map((item) => html("li", {}, item))));
}

function figuresOf(kernel, time) {
  const row = (pairs) => html("div", {class: "figures"}, pairs.map(([label, value]) =>
    html("div", {}, html("b", {}, value), html("span", {class: "faint"}, label))));
  return [
    row([["operations", operationsText(kernel.operations)],
         ["memory traffic", bytesText(kernel.bytes)],
         ["operations a byte", figure(kernel.operations / Math.max(kernel.bytes, 1))]]),
    time ? row([["time", secondsText(time.seconds)],
                ["GFLOP/s", figure(time.gflops)],
                ["GB/s", figure(time.gigabytes_per_second)],
                ["of the ceiling", time.share > 0 ? `${Math.round(100 * time.share)}%` : "–"]]) : null,
  ];
}

function codeOf(kernel) {
  const files = data.code[kernel.code].filter(({text}) => text !== null);
  const pane = html("div", {});
  function show({suffix, text}) {
    const tabs = files.map((file) => html("button",
      {role: "tab", "aria-selected": String(file.suffix === suffix), "data-suffix": file.suffix,
       click: () => { chosenSuffix = file.suffix; show(file); }},
      [languageOf(file.suffix).label,
       ...file.suffix.split(".").slice(1, -1).filter((part) => part !== "launch")].join(" ")));
    pane.replaceChildren(html("h3", {}, "Code", fileLink(kernel.code + suffix)),
      html("div", {class: "tabs", role: "tablist"}, tabs),
      highlighted(text, suffix));
  }
  show(files.find(({suffix}) => suffix === chosenSuffix) ?? files[0]);
  return pane;
}

function showKernel(index) {
  const kernel = plan.kernels[index];
  const main = byId("kernel");
  main.replaceChildren();
  filled(main, {class: kernel.skeleton}, [
    html("h2", {}, `Kernel ${index}: ${kernel.skeleton}`, html("span", {class: "faint"},
      kernel.skipped ? "nothing to do at these sizes" : `${problemText(kernel)}; ${kernel.method}`)),
    figuresOf(kernel, times?.[index]),
    html("div", {class: "columns"},
      section("Ops", kernel.ops.map(sourceText), {id: "ops"}),
      html("div", {}, section("Reads", kernel.reads.map(codeText)),
        section("Writes", kernel.writes.map(codeText)))),
    section("Guards", kernel.guards, {class: "guards"}),
    section("Not fused", kernel.refusals.map(({producer, reason}) =>
      [sourceText(producer)[0], `: ${reason}`]), {id: "refusals"}),
    !kernel.skipped && [html("h3", {}, "Tiles"), tilePicture(kernel, data.gpu), codeOf(kernel)],
  ]);
}

function choose(index) {
  if (index === chosen || !plan.kernels[index]) return;
  const button = (i) => byId("kernels").children[i]?.firstChild;
  button(chosen)?.removeAttribute("aria-current");
  chosen = index;
  button(index).setAttribute("aria-current", "true");
  button(index).scrollIntoView({block: "nearest"});
  markInGraph(index);
  showKernel(index);
  location.replace(`#${index}`);
}

showHeader();
showList();
const markInGraph = showGraph(
  data,
  (i) => `${i} ${plan.kernels[i].skeleton}${times ? ` · ${secondsText(times[i].seconds)}` : ""}`,
  choose);
const chooseFromAddress = () => choose(Number(location.hash.slice(1)));
addEventListener("hashchange", chooseFromAddress);
chooseFromAddress();
if (chosen < 0) choose(0);
