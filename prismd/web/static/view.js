// Asks the daemon for its state a few times a second, and shows it.

import { byId, chip, clock, element, number, shape } from "./dom.js";
import { drawMap, drawSpectrum } from "./plots.js";
import { rigChips, sourceChips } from "./status.js";

const POLL_MS = 200;
const STALE_S = 3;
const LISTED = 200;
const KEPT = 20000;

let run = "";
let last = 0;
let heardAt = null;
let chosen = null;
let onMap = [];
let mapDrawnAt = 0;
let listedSeq = -1;
let seen = blank();
const cards = new Map();

const keyOf = ({ source, track, seq }) => (track === undefined ? String(seq) : `${source}/${track}`);
const nameOf = ({ track, seq }) => (track === undefined ? `#${seq}` : `track ${track}`);

function blank() {
  return { detections: [], count: 0, gaps: [], track: [], swaths: new Map(), strips: [] };
}

function take(event) {
  if (event.type === "detection") {
    seen.detections.push(event);
    seen.count += 1;
  } else if (event.type === "gap") {
    seen.gaps.push(event);
    for (const strip of seen.strips) markLoss(strip, event);
  } else if (event.type === "pose") {
    if (!seen.swaths.size) seen.track.push([event.lon, event.lat]);
  } else {
    extendSwath(event.source, event.values);
  }
}

function extendSwath(source, now) {
  const before = seen.swaths.get(source);
  seen.swaths.set(source, now);
  seen.track.push(now.at);
  if (!before) return;
  const corners = [before.left, before.right, now.right, now.left];
  const strip = { source, first: before.frame, end: now.frame, corners, kind: "examined" };
  for (const gap of seen.gaps.slice(-200)) markLoss(strip, gap);
  seen.strips.push(strip);
}

function markLoss(strip, gap) {
  if (gap.source !== strip.source || gap.first > strip.end || gap.first + gap.count < strip.first) return;
  strip.kind = gap.pixels && strip.kind !== "missed" ? "partly" : "missed";
}

function showPicture(holder, picture, detections, least) {
  const [x, y, width, height] = picture.extent;
  const count = picture.panels.length;
  holder.style.setProperty("--columns", count === 4 ? 2 : count);
  holder.style.setProperty("--tallest", count === 4 ? "39vh" : "62vh");
  holder.style.setProperty("--shape", width / height);
  while (holder.children.length > count) holder.lastChild.remove();
  picture.panels.forEach((panel, index) => {
    if (!holder.children[index]) {
      const frame = element("div", "frame", element("img", ""), shape("svg", { preserveAspectRatio: "none" }));
      holder.append(element("figure", "", frame, element("figcaption", "")));
    }
    const [image, overlay, caption] = holder.children[index].querySelectorAll("img, svg, figcaption");
    if (image.src !== panel.image) Object.assign(image, { src: panel.image, alt: panel.title });
    overlay.setAttribute("viewBox", `${x} ${y} ${width} ${height}`);
    overlay.replaceChildren(...detections.map((detection) => box(detection, least * width)));
    caption.replaceChildren(element("b", "", panel.title), ...legend(panel.legend));
  });
}

// Drawn a little wide, so that it hides none of a small object and a finger can hit it.
function box(detection, margin) {
  const [x0, y0, x1, y1] = detection.box;
  const is = { review: detection.details?.tier === "review", optic: detection.details?.cat_eye, chosen: keyOf(detection) === chosen };
  const classes = Object.keys(is).filter((name) => is[name]).join(" ");
  const size = { x: x0 - margin, y: y0 - margin, width: x1 - x0 + 2 * margin, height: y1 - y0 + 2 * margin };
  const outline = shape("rect", { ...size, class: classes });
  outline.onpointerdown = () => choose(detection);
  outline.append(shape("title", {}));
  outline.firstChild.textContent = detection.label;
  return outline;
}

function legend(scale) {
  if (!scale) return [];
  const ramp = element("span", "ramp");
  ramp.style.background = `linear-gradient(to right, ${scale.stops.map(([b, g, r]) => `rgb(${r} ${g} ${b})`)})`;
  const [low, high] = [scale.low, scale.high].map((end) => element("span", "", `${+end.toPrecision(3)}${scale.unit}`));
  return [low, ramp, high, element("span", "", `· ${scale.invalid}: no value`)];
}

function showSource(name, status, picture, age) {
  if (!cards.has(name)) {
    const bar = element("div", "bar", element("h2", "", name), element("span", "chips"));
    cards.set(name, element("section", "source", bar, element("div", "panels")));
    byId("sources").append(cards.get(name));
  }
  const card = cards.get(name);
  const stale = age > STALE_S;
  card.classList.toggle("stale", stale);
  const warning = stale ? [chip(`No frame for ${Math.round(age)} s`, "bad")] : [];
  card.querySelector(".chips").replaceChildren(...warning, ...sourceChips(status, picture));
  if (!picture) return;
  const [, top, , height] = picture.extent;
  const inView = (d) => (picture.frame === null ? d.box[3] > top && d.box[1] < top + height : d.frame === picture.frame);
  const detections = seen.detections.slice(-1000).filter((d) => d.source === name && inView(d));
  showPicture(card.querySelector(".panels"), picture, detections, 0.012);
}

// A row stands for an object, and stays put as its track goes on. None is added while one is being
// pointed at: a tap must land on its row.
function showDetections() {
  const list = byId("detections");
  byId("count").textContent = seen.count;
  if (list.matches(":active")) return;
  const pointedAt = list.matches(":hover") && matchMedia("(hover: hover)").matches;
  const rows = new Map([...list.children].map((row) => [row.dataset.key, row]));
  const objects = new Map(seen.detections.filter((d) => d.seq > listedSeq).map((d) => [keyOf(d), d]));
  for (const [key, detection] of [...objects].slice(-LISTED)) {
    if (!rows.has(key) && pointedAt) continue;
    if (!rows.has(key)) {
      rows.set(key, element("li", "", element("button", "")));
      rows.get(key).dataset.key = key;
      list.prepend(rows.get(key));
    }
    const button = rows.get(key).firstChild;
    const cells = [nameOf(detection), detection.label, number(detection.score), clock(detection.time_ns)];
    button.replaceChildren(...cells.map((text, i) => element("span", i % 3 ? "" : "quiet", text)));
    button.classList.toggle("optic", detection.details?.cat_eye === true);
    button.onclick = () => choose(detection);
  }
  if (!pointedAt) listedSeq = seen.detections.at(-1)?.seq ?? -1;
  while (list.children.length > LISTED) list.lastChild.remove();
}

function showGaps() {
  byId("losses").hidden = !seen.gaps.length;
  const rows = seen.gaps.slice(-30).reverse().map((gap) => {
    const frames = gap.count ? `frames ${gap.first} to ${gap.first + gap.count - 1}` : `before frame ${gap.first}`;
    const part = gap.pixels ? `${gap.pixels} pixels of ` : "";
    return element("li", "", `${clock(gap.time_ns)} ${gap.source}, ${part}${frames}: ${gap.detail ?? gap.reason}`);
  });
  byId("gaps").replaceChildren(...rows);
}

function showMap() {
  const candidates = seen.detections.filter((detection) => detection.lon !== undefined);
  byId("ground").hidden = !seen.track.length && !candidates.length;
  if (!byId("ground").hidden) onMap = drawMap(byId("map"), { ...seen, candidates, isChosen: (d) => keyOf(d) === chosen });
  mapDrawnAt = performance.now();
}

function facts(values, prefix = "") {
  return Object.entries(values).flatMap(([name, value]) => {
    if (value === undefined || value === null) return [];
    if (typeof value === "object" && !Array.isArray(value)) return facts(value, name === "details" ? "" : `${name} `);
    return [element("dt", "", (prefix + name).replaceAll("_", " ")), element("dd", "", number(value))];
  });
}

async function choose(pointedAt) {
  const key = (chosen = keyOf(pointedAt));
  for (const row of byId("detections").children) row.firstChild.classList.toggle("chosen", row.dataset.key === key);
  const evidence = await ask(`detection?key=${encodeURIComponent(key)}`).catch(() => null);
  if (chosen !== key) return;
  const detection = evidence?.detection ?? pointedAt;
  const { source, score, method, track, lon, lat, error_m, details } = detection;
  const position = lon === undefined ? undefined : `${lat.toFixed(7)}, ${lon.toFixed(7)}`;
  const pixel = `${detection.x.toFixed(1)}, ${detection.y.toFixed(1)}`;
  const listed = { score, "lat, lon": position, error_m, details, "value of": evidence?.values, "x, y": pixel, UTC: clock(detection.time_ns), source, method, track };
  const close = element("button", "", "Close");
  close.onclick = closeDetail;
  const detail = byId("detail");
  detail.hidden = false;
  detail.replaceChildren(element("div", "bar", element("h2", "", `#${detection.seq} ${detection.label}`), close));
  if (evidence) {
    const crop = element("div", "panels");
    showPicture(crop, evidence.crop, [detection], 0.02);
    for (const caption of crop.querySelectorAll("figcaption")) caption.replaceChildren(caption.firstChild);
    detail.append(crop);
  } else {
    detail.append(element("p", "quiet", "Its picture is not available."));
  }
  if (evidence?.spectrum) {
    const canvas = element("canvas", "spectrum");
    detail.append(canvas, element("p", "key", element("span", "found", "this pixel"), " ", element("span", "around", "nearby ground")));
    drawSpectrum(canvas, evidence.spectrum);
  }
  detail.append(element("dl", "", ...facts(listed)));
  detail.scrollIntoView({ block: "nearest" });
  showMap();
}

function closeDetail() {
  chosen = null;
  byId("detail").hidden = true;
}

function show(state) {
  if (state.run !== run) {
    [run, seen, listedSeq] = [state.run, blank(), -1];
    cards.clear();
    for (const id of ["sources", "detections", "gaps"]) byId(id).replaceChildren();
    closeDetail();
  }
  last = state.last;
  seen.incomplete ||= state.forgotten > 0;
  if (state.forgotten) seen.swaths.clear(); // never bridge ground that this page did not see
  state.events.forEach(take);
  for (const list of [seen.detections, seen.gaps, seen.track, seen.strips]) {
    seen.incomplete ||= list.length > KEPT;
    list.splice(0, list.length - KEPT);
  }
  const notes = seen.incomplete ? [chip("Older results are not shown", "warn")] : [];
  byId("rig").replaceChildren(...rigChips(state.status), ...notes);
  for (const [name, status] of Object.entries(state.status.sources)) {
    showSource(name, status, state.pictures[name], state.age_s[name]);
  }
  showDetections();
  if (state.events.some((event) => event.type === "gap") || !seen.gaps.length) showGaps();
  if (performance.now() - mapDrawnAt > 1000) showMap();
}

function showLink() {
  const age = heardAt === null ? performance.now() / 1000 : (Date.now() - heardAt) / 1000;
  const stale = age > STALE_S;
  document.body.classList.toggle("stale", stale);
  byId("stale").hidden = !stale;
  byId("stale").textContent = `STALE: nothing from the daemon for ${Math.round(age)} s. Laser and recording state are unknown. Reconnecting…`;
  if (stale || heardAt) Object.assign(byId("link"), { textContent: stale ? "Stale" : "Live", className: `chip ${stale ? "bad" : "good"}` });
}

async function ask(address) {
  const reply = await fetch(address, { signal: AbortSignal.timeout(10000) });
  if (!reply.ok) throw new Error(reply.statusText);
  return reply.json();
}

async function poll() {
  try {
    if (!document.hidden) {
      show(await ask(`state?run=${run}&after=${last}`));
      heardAt = Date.now();
    }
  } catch (error) {
    console.warn(error); // the banner appears by itself if this goes on
  }
  showLink();
  setTimeout(poll, POLL_MS);
}

byId("map").onclick = ({ offsetX, offsetY }) => {
  const distance = ({ place }) => Math.hypot(place[0] - offsetX, place[1] - offsetY);
  const [nearest] = onMap.filter((each) => distance(each) < 20).sort((a, b) => distance(a) - distance(b));
  if (nearest) choose(nearest.detection);
};
setInterval(showLink, 500);
poll();
