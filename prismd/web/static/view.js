// Asks for what has changed a few times a second, and shows it: of a rig, a replay or a survey.

import { Detail } from "./detail.js";
import { LOOKS, ask, byId, chip, clock, element, lookOf, takeKey } from "./dom.js";
import { List } from "./list.js";
import { GroundMap } from "./map.js";
import { showPicture } from "./pictures.js";
import { rigChips, sourceChips } from "./status.js";

const POLL_MS = 200;
const STALE_S = 3;
const LISTED_GAPS = 100;

let [run, revision, heardAt, groundAt, groundChanged] = ["", 0, null, 0, false];
let [state, survey, latest, gaps, lost, verdicts] = [{}, null, new Set(), [], {}, {}];
let updating = Promise.resolve();
const cards = new Map();
const looks = new Set();
const list = new List(choose, () => map.drawMarks());
const map = new GroundMap(list);
const detail = new Detail(async (row, then) => {
  await update();
  if (then === "stay") return;
  list.sort();
  choose(then === "back" ? row : (list.shown.find((each) => !each.verdict) ?? row));
});

function choose(row) {
  sessionStorage.chosen = row?.id ?? "";
  detail.show(row);
  list.reveal(row);
  map.reveal(row);
}

function begin() {
  [run, survey, latest, gaps, lost] = [state.run, state.survey, new Set(), [], {}];
  cards.clear();
  byId("sources").replaceChildren();
  document.body.classList.toggle("survey", !state.status);
  document.title = survey ? `prismd: ${survey.site}` : "prismd";
  list.reset(Boolean(survey));
  map.reset(survey);
}

function take() {
  const isNew = state.run !== run;
  if (isNew) begin();
  revision = state.revision;
  for (const given of state.rows) {
    const row = list.take(given);
    if (!survey && row.lon !== null) row.at = map.at(row.lon, row.lat);
    latest.delete(row);
    if (state.status) latest.add(row);
    if (latest.size > 1000) latest.delete(latest.values().next().value);
    looks.add(lookOf(row));
  }
  if (state.verdicts) {
    for (const id of Object.keys(verdicts)) Object.assign(list.all.get(id) ?? {}, { verdict: "", note: "", who: "", when: "" });
    for (const [id, { verdict, note, who, when }] of Object.entries((verdicts = state.verdicts))) {
      if (list.all.has(id)) looks.add(lookOf(Object.assign(list.all.get(id), { verdict, note, who, when })));
    }
    list.admit(Object.keys(verdicts).map((id) => list.all.get(id)));
    for (const [id, [score, tier]] of Object.entries(state.ranks)) {
      list.reranked ||= list.all.get(id).score !== score;
      Object.assign(list.all.get(id), { score, tier });
    }
  }
  for (const event of state.events ?? []) {
    map.take(event);
    if (event.type !== "gap") continue;
    gaps.push(event);
    const own = (lost[event.source] ??= { frames: 0, outages: 0 });
    own.frames += event.pixels ? 0 : event.count;
    own.outages += !event.count;
  }
  groundChanged ||= Boolean(state.rows.length || state.events?.length || state.verdicts);
  if (isNew || state.events?.some((event) => event.type === "gap")) showGaps();
  if (!isNew) return;
  list.sort(true);
  choose(list.all.get(sessionStorage.chosen) ?? (survey ? list.shown.find((row) => !row.verdict) : null) ?? null);
}

function show() {
  const notes = [...(state.status?.problems ?? []).map((text) => chip(text, "bad")), ...state.problems.map((text) => chip(text, "warn"))];
  if (state.has_key && !state.may_judge) notes.push(chip("Read-only: `prismd ctl view` gives the key"));
  if (survey?.warnings.length) notes.push(chip("This survey has warnings: see under the map", "warn"));
  const about = state.status && !state.finished ? rigChips(state.status) : survey ? [chip(survey.site)] : [];
  byId("rig").replaceChildren(...about);
  byId("problems").replaceChildren(...notes); // at the foot, where they move no row
  byId("judging").hidden = !state.may_judge;
  byId("kinds").replaceChildren(...Object.keys(LOOKS).filter((look) => looks.has(look)).flatMap((look) => [element("span", look, LOOKS[look]), " "]));
  for (const [name, status] of Object.entries(state.status?.sources ?? {})) showSource(name, status, state.pictures[name], state.age_s[name]);
  list.draw();
  detail.refresh();
  if (groundChanged && performance.now() > groundAt) {
    const start = performance.now();
    survey ? map.drawMarks() : map.drawGround();
    [groundChanged, groundAt] = [false, start + Math.max(500, 10 * (performance.now() - start))];
  }
}

function showSource(name, status, picture, age) {
  if (!cards.has(name)) {
    const bar = element("div", "bar", element("h2", "", name), element("span", "chips"));
    cards.set(name, byId("sources").appendChild(element("section", "source", bar, element("div", "panels"))));
  }
  const [card, stale] = [cards.get(name), age > STALE_S && !state.finished];
  card.classList.toggle("stale", stale);
  const warning = stale ? [chip(`No frame for ${Math.round(age)} s`, "bad")] : [];
  card.querySelector(".chips").replaceChildren(...warning, ...sourceChips(status, picture, lost[name]));
  if (!picture) return;
  const [, top, , height] = picture.extent;
  const inView = (row) => (picture.frame === null ? row.box[3] > top && row.box[1] < top + height : row.frame === picture.frame);
  const rows = [...latest].filter((row) => row.source === name && row.now && inView(row));
  showPicture(card.querySelector(".panels"), picture, rows, 0.012, { choose, chosen: list.chosen });
}

function showGaps() {
  const texts = survey?.warnings ?? gaps.slice(-LISTED_GAPS).reverse().map((gap) => {
    const frames = gap.count ? `frames ${gap.first} to ${gap.first + gap.count - 1}` : `before frame ${gap.first}`;
    return `${clock(gap.time_ns)} ${gap.source}, ${gap.pixels ? `${gap.pixels} pixels of ` : ""}${frames}: ${gap.detail ?? gap.reason}`;
  });
  const more = gaps.length > LISTED_GAPS ? `, of which the latest ${LISTED_GAPS} are listed` : "";
  byId("losses").hidden = !texts.length;
  byId("losses").firstChild.textContent = survey ? `Warnings: ${texts.length}` : `Gaps in what was examined: ${gaps.length}${more}`;
  byId("gaps").replaceChildren(...texts.map((text) => element("li", "", text)));
}

function showLink() {
  const age = heardAt === null ? performance.now() / 1000 : (Date.now() - heardAt) / 1000;
  const stale = age > STALE_S && !state.finished;
  const unknown = state.status ? "Laser and recording state are unknown." : "Verdicts can't be saved.";
  document.body.classList.toggle("stale", stale);
  Object.assign(byId("stale"), { hidden: !stale, textContent: `STALE: no answer for ${Math.round(age)} s. ${unknown} Reconnecting…` });
  const text = stale ? "Stale" : state.finished ? "Replay finished" : state.status ? "Live" : "Review";
  if (stale || heardAt) Object.assign(byId("link"), { textContent: text, className: `chip ${stale ? "bad" : "good"}` });
}

// One at a time, so that each answer builds on the one before.
function update() {
  const once = async () => {
    state = await ask(`state?run=${run}&after=${revision}`);
    take();
    show();
    heardAt = Date.now();
  };
  return (updating = updating.then(once).catch(console.warn)); // the banner appears if this goes on
}

async function poll() {
  if (!document.hidden) await update();
  showLink();
  setTimeout(poll, POLL_MS);
}

function close() {
  choose(null);
  byId("list").focus({ preventScroll: true });
}

const KEYS = {
  ArrowDown: () => list.step(1), j: () => list.step(1), ArrowUp: () => list.step(-1), k: () => list.step(-1),
  t: () => detail.judge("true"), f: () => detail.judge("false"), u: () => detail.judge("unsure"), z: () => detail.undo(),
  n: () => byId("note").focus(), m: () => (byId("scene-tab").click(), byId("map").focus()), "/": () => byId("search").focus(), Escape: close,
};
document.addEventListener("keydown", (event) => {
  const { key, target, repeat } = event;
  if (target.matches("input:not([type=radio]), select")) return ["Escape", "Enter"].includes(key) && byId("list").focus({ preventScroll: true });
  const action = KEYS[key] ?? KEYS[key.toLowerCase()];
  const isOwn = key.startsWith("Arrow") ? target.closest("#map, #looks, #tabs") : repeat && !"jk".includes(key);
  if (!action || isOwn || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}, true);
[byId("previous").onclick, byId("next").onclick, byId("close").onclick] = [KEYS.k, KEYS.j, close];
(window.onhashchange = takeKey)();
setInterval(showLink, 500);
poll();
