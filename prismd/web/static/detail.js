// The chosen object: its evidence, and the operator's verdict on it.

import { ask, byId, element, number } from "./dom.js";
import { plot, showPicture } from "./pictures.js";

function facts(values, prefix = "") {
  return Object.entries(values).flatMap(([name, value]) => {
    if (value === null) return [];
    if (typeof value === "object" && !Array.isArray(value)) return facts(value, `${name} `);
    const title = (prefix + name).replaceAll("_", " ").replace("aolp", "AoLP").replace("dolp", "DoLP");
    const text = /aolp/.test(name) && !/deg/.test(name) ? `${number((value * 180) / Math.PI)}°` : /^(lon|lat)$/.test(name) ? `${value.toFixed(7)}°` : number(value);
    return [element("dt", "", title), element("dd", "", text)];
  });
}

export class Detail {
  row = null;
  history = [];
  busy = Promise.resolve();

  // `judged` is told once a verdict is saved, with the row to go back to after an undo.
  constructor(judged) {
    this.judged = judged;
    byId("who").value = localStorage.who ?? "";
    byId("who").onchange = () => (localStorage.who = byId("who").value);
    byId("note").onchange = () => this.judge(null, false);
    byId("verdicts").onclick = ({ target }) => target.closest("[value]") && this.judge(target.closest("[value]").value);
    byId("undo").onclick = () => this.undo();
  }

  async show(row) {
    byId("note").blur();
    [this.row, byId("detail").hidden] = [row, !row];
    if (!row) return;
    byId("looks").replaceChildren();
    this.refresh();
    const card = await ask(`card?id=${row.id}`).catch(() => null);
    if (row !== this.row) return;
    const looks = (card?.looks ?? []).flatMap(({ title, crop, box, spectrum }) => {
      const holder = element("div", "panels");
      showPicture(holder, crop, [{ box, tier: "detection" }], 0.04);
      return [element("p", "quiet", title ?? ""), holder, ...(spectrum ? plot(spectrum) : [])];
    });
    const missing = looks.length ? [] : [element("p", "quiet", "No picture of it was kept.")];
    byId("looks").replaceChildren(...looks, ...missing, element("dl", "", ...facts(card?.facts ?? {})));
  }

  refresh() {
    if (!this.row) return;
    const { name, label, verdict, note, who, when } = this.row;
    byId("detail").querySelector("h2").textContent = `${name} ${label}`;
    if (document.activeElement !== byId("note")) byId("note").value = note ?? "";
    for (const button of byId("verdicts").querySelectorAll("[value]")) button.ariaPressed = button.value === verdict;
    byId("undo").disabled = !this.history.length;
    const said = [verdict, byId("judging").hidden && note, who && `by ${who}`, when].filter(Boolean).join(" · ");
    if (!this.failure) Object.assign(byId("said"), { textContent: said, className: "quiet" });
  }

  // A key pressed before the next object shows is dropped, so nothing is judged unseen.
  judge(verdict, goOn = true) {
    const [{ row }, note] = [this, byId("note").value];
    if (!row || byId("judging").hidden || (goOn && this.moving)) return;
    this.moving ||= goOn;
    this.send(row, () => ({ verdict: verdict ?? row.verdict ?? "", note }), goOn ? "on" : "stay");
  }

  undo() {
    const [row, before] = this.history.pop() ?? [];
    if (row) this.send(row, () => before, "back");
  }

  send(row, said, then) {
    this.busy = this.busy.then(async () => {
      try {
        const before = { verdict: row.verdict ?? "", note: row.note ?? "" };
        await ask("verdict", { id: row.id, who: byId("who").value, ...said() });
        if (then !== "back") this.history.push([row, before]);
        this.failure = false;
        await this.judged(row, then);
      } catch (error) {
        this.failure = true;
        Object.assign(byId("said"), { textContent: `${row.name} was not saved: ${error.message}`, className: "chip bad" });
      }
      if (then === "on") this.moving = false;
    });
  }
}
