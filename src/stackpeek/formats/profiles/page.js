// Drawing and controls. The profile's text reaches the page only through textContent and fillText.

const ROW = 22, NARROWEST = 0.75, INK = "#17202b", MATCH = "#ff8ac4";
const byId = (id) => document.getElementById(id);
const main = document.querySelector("main"), canvas = document.querySelector("canvas");
const pen = canvas.getContext("2d"), tip = byId("tip");
const trees = {};
const view = { root: null, focus: null, side: "new", matched: null, rows: [], hovered: null };

const shareOf = (counts, side) => counts[side] / (view.root[side] || 1);
const changeOf = (call) => shareOf(call, "new") - shareOf(call, "old");
const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.001 ? 3 : 1)}%`;

function amount(samples, side = view.side) {
  const parts = [percent(samples / (view.root[side] || 1))];
  parts.push(`${samples.toLocaleString("en")} sample${samples === 1 ? "" : "s"}`);
  if (data.rate) parts.push(`${(samples / data.rate).toFixed(2)} s`);
  return parts.join(" · ");
}

// A box without a call stands for all the callees that are too narrow to draw.
function layOut() {
  const { focus, side } = view, width = main.clientWidth, scale = width / focus[side];
  const rows = (view.rows = []);
  for (let call = focus; call; call = call.parent) rows[call.depth] = [{ call, x: 0, width }];
  view.greatestChange = 0.01;
  for (let depth = focus.depth; rows[depth]; depth++) {
    const row = [];
    for (const box of rows[depth]) {
      if (!box.call) continue;
      view.greatestChange = Math.max(view.greatestChange, Math.abs(changeOf(box.call)));
      let x = box.x, narrow = 0;
      for (const call of box.call.children(side)) {
        const width = call[side] && call[side] * scale;
        if (width >= NARROWEST) {
          row.push({ call, x, width });
          x += width;
        } else narrow += width;
      }
      if (narrow >= NARROWEST) row.push({ call: null, x, width: narrow });
    }
    if (row.length) rows.push(row);
  }
  byId("extent").style.height = `${rows.length * ROW + 16}px`;
}

function colorOf(call) {
  if (call.fn.matches) return MATCH;
  if (!data.isComparison) return call.fn.color;
  const change = Math.max(-1, Math.min(1, changeOf(call) / view.greatestChange));
  return data.changeColors[Math.round(((change + 1) / 2) * (data.changeColors.length - 1))];
}

function paint() {
  const ratio = devicePixelRatio, top = main.scrollTop, style = getComputedStyle(main);
  const [ink, narrow] = ["--ink", "--narrow"].map((name) => style.getPropertyValue(name));
  canvas.width = main.clientWidth * ratio;
  canvas.height = main.clientHeight * ratio;
  canvas.style.height = `${main.clientHeight}px`;
  pen.scale(ratio, ratio);
  pen.font = `12px ${style.getPropertyValue("--mono")}`;
  pen.textBaseline = "middle";
  const character = pen.measureText("m").width;
  const end = Math.min(view.rows.length, (top + main.clientHeight) / ROW);
  for (let depth = Math.floor(top / ROW); depth < end; depth++) {
    const y = depth * ROW - top;
    for (const { call, x, width } of view.rows[depth]) {
      const isFaded = call && !call.fn.matches && (view.matched || depth < view.focus.depth);
      pen.globalAlpha = isFaded ? 0.35 : 1;
      pen.fillStyle = call ? colorOf(call) : narrow;
      if (width < 6) {
        pen.fillRect(x, y, width * 0.8, ROW - 1);
        continue;
      }
      pen.beginPath();
      pen.roundRect(x, y, width - 1, ROW - 1, 3);
      pen.fill();
      pen.globalAlpha = 1;
      const room = Math.floor((width - 10) / character);
      if (!call || room < 3) continue;
      const label = call.fn.label;
      pen.fillStyle = isFaded ? ink : INK;
      const text = label.length > room ? `${label.slice(0, room - 1)}…` : label;
      pen.fillText(text, x + 5, y + ROW / 2, width - 10);
      const share = percent(shareOf(call, view.side));
      if (label.length + share.length + 3 > room) continue;
      pen.globalAlpha = 0.6;
      pen.fillText(share, x + width - 6 - share.length * character, y + ROW / 2);
    }
  }
}

function refresh() {
  const { root, focus, side, matched } = view;
  const pressed = { "top-down": !root.bottomUp, "bottom-up": root.bottomUp };
  for (const [id, on] of Object.entries({ ...pressed, new: side === "new", old: side === "old" })) {
    byId(id).setAttribute("aria-pressed", on);
  }
  byId("reset").disabled = focus === root;
  let status = root[side] ? "Click a function to zoom in." : "There are no samples.";
  if (focus !== root) status = `${focus.fn.label}: ${amount(focus[side])}`;
  byId("zoomed").textContent = status;
  byId("matched").textContent = matched ? `Matched ${amount(matched[side])}` : "";
  hideTip();
  layOut();
  paint();
}

function callAt(event) {
  const { left, top } = canvas.getBoundingClientRect(), x = event.clientX - left;
  const row = view.rows[Math.floor((event.clientY - top + main.scrollTop) / ROW)];
  return row?.find((box) => x >= box.x && x < box.x + box.width)?.call;
}

function describe(call) {
  const { fn } = call, { side } = view;
  const lines = [["name", fn.name.length > 600 ? `${fn.name.slice(0, 600)}…` : fn.name]];
  if (data.isComparison) {
    const points = 100 * changeOf(call);
    const change = `${points > 0 ? "+" : ""}${points.toFixed(1)} points`;
    lines.push(["", `Old ${amount(call.old, "old")}`], ["", `New ${amount(call.new, "new")}`]);
    lines.push(["", change + (call.new ? (call.old ? "" : ", appeared") : ", vanished")]);
  } else if (call.bottomUp) {
    lines.push(["", `${call.depth === 1 ? "Own " : ""}${amount(call[side])}`]);
  } else {
    const own = call.children(side).reduce((rest, child) => rest - child[side], call[side]);
    lines.push(["", `Total ${amount(call[side])}`], ["", `Own ${amount(own)}`]);
  }
  const sources = call.sources(side);
  const where = sources[0]?.[0].startsWith(fn.where) ? "" : fn.where;
  if (fn.kind !== "group") lines.push(["place", [fn.kind, where].filter(Boolean).join(" · ")]);
  for (const [source, samples] of sources.slice(0, 4)) {
    lines.push(["place", sources.length > 1 ? `${source} (${percent(samples / call[side])})` : source]);
  }
  return lines.map(([className, textContent]) =>
    Object.assign(document.createElement("div"), { className, textContent }));
}

function hideTip() {
  tip.hidden = true;
  view.hovered = null;
}

function zoom(call) {
  view.focus = call;
  refresh();
  if (call.depth * ROW < main.scrollTop) main.scrollTop = Math.max(0, call.depth - 2) * ROW;
}

function turn(bottomUp) {
  view.root = trees[bottomUp] ??= Call.root(bottomUp);
  zoom(view.root);
}

function weighBy(side) {
  view.side = side;
  let call = view.focus;
  while (call.parent && !call[side]) call = call.parent;
  zoom(call);
}

function find() {
  const text = byId("search").value, found = search(text);
  view.matched = text ? found : null;
  refresh();
}

canvas.onmousemove = (event) => {
  const call = callAt(event);
  canvas.style.cursor = call ? "pointer" : "";
  if (!call) return hideTip();
  if (call !== view.hovered) tip.replaceChildren(...describe(call));
  view.hovered = call;
  tip.hidden = false;
  tip.style.left = "0"; // so that the last position does not decide how the text wraps
  const below = event.clientY + 18, fits = below + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${fits ? below : Math.max(0, event.clientY - tip.offsetHeight - 10)}px`;
};
canvas.onmouseleave = hideTip;
canvas.onclick = (event) => {
  const call = callAt(event);
  if (call) zoom(call);
};
main.onscroll = () => {
  hideTip();
  paint();
};
document.onkeydown = (event) => {
  const box = byId("search"), isTyping = event.target === box;
  if (event.key === "Escape" && isTyping) {
    box.value = "";
    box.blur();
    find();
  } else if (event.key === "Escape") zoom(view.root);
  else if (event.key === "Backspace" && !isTyping) zoom(view.focus.parent ?? view.root);
  else if ((event.key === "/" && !isTyping) || (event.key === "f" && (event.ctrlKey || event.metaKey))) {
    event.preventDefault();
    box.select();
  }
};
byId("search").oninput = find;
byId("reset").onclick = () => zoom(view.root);
byId("top-down").onclick = () => turn(false);
byId("bottom-up").onclick = () => turn(true);
byId("new").onclick = () => weighBy("new");
byId("old").onclick = () => weighBy("old");
byId("sides").hidden = !data.isComparison;

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
function setDark(on) {
  document.documentElement.classList.toggle("dark", on);
  paint();
}
prefersDark.onchange = () => setDark(prefersDark.matches);
byId("theme").onclick = () => setDark(!document.documentElement.classList.contains("dark"));

setDark(prefersDark.matches);
turn(false);
new ResizeObserver(refresh).observe(main);
