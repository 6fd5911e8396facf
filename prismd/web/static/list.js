// The list. Only the rows in sight are in the page, and none moves until the operator asks.

import { byId, clock, element, lookOf, number } from "./dom.js";

const ROW_PX = 44;
const list = byId("list");
const collator = new Intl.Collator(undefined, { numeric: true });

export class List {
  all = new Map();
  shown = [];
  chosen = null;
  fresh = 0;
  reranked = false;
  column = "score";
  direction = -1;

  constructor(choose, changed) {
    Object.assign(this, { choose, changed });
    list.onscroll = () => this.draw();
    new ResizeObserver(list.onscroll).observe(list);
    list.onclick = ({ target }) => target.closest(".row") && choose(this.all.get(target.closest(".row").dataset.id));
    byId("search").oninput = byId("filter").onchange = byId("fresh").onclick = () => this.sort(true);
  }

  reset(isSurvey) {
    Object.assign(this, { all: new Map(), shown: [], chosen: null, isSurvey, fresh: 0 });
    const titles = { name: "Name", label: "Label", score: isSurvey ? "σ" : "σ/score", extra: isSurvey ? "cm" : "UTC", verdict: "Verdict" };
    byId("headings").replaceChildren(...Object.entries(titles).map(([value, text]) => Object.assign(element("button", "", text), { value })));
    byId("headings").onclick = ({ target: { value } }) => {
      if (!value) return;
      this.direction = value === this.column ? -this.direction : ["score", "extra"].includes(value) ? -1 : 1;
      this.column = value;
      this.sort(true);
    };
  }

  // A new row goes to the end, where it moves no other.
  take(row) {
    if (this.all.has(row.id)) return Object.assign(this.all.get(row.id), row);
    this.all.set(row.id, row);
    if (this.passes(row)) this.fresh += this.shown.push(row) > 0;
    return row;
  }

  // So do those that a verdict from elsewhere has brought under the filter.
  admit(rows) {
    const shown = new Set(this.shown);
    for (const row of rows) if (row && !shown.has(row) && this.passes(row)) this.fresh += this.shown.push(row) > 0;
  }

  passes(row) {
    const [text, filter] = [byId("search").value.trim().toLowerCase(), byId("filter").value];
    return ["", row.tier, row.verdict || "open"].includes(filter) && (!text || `${row.name} ${row.label} ${row.note ?? ""}`.toLowerCase().includes(text));
  }

  sort(toTop) {
    const { column, direction } = this;
    const compare = ["score", "extra"].includes(column) ? (a, b) => (a ?? 0) - (b ?? 0) : (a, b) => collator.compare(a ?? "", b ?? "");
    this.shown = [...this.all.values()].filter((row) => this.passes(row)).sort((a, b) => direction * compare(a[column], b[column]));
    [this.fresh, this.reranked] = [0, false];
    for (const button of byId("headings").children) button.dataset.sorted = button.value === column ? (direction > 0 ? "▲" : "▼") : "";
    if (toTop) list.scrollTop = 0;
    this.draw();
    this.changed();
  }

  step(by) {
    const row = this.shown[this.shown.includes(this.chosen) ? this.shown.indexOf(this.chosen) + by : 0];
    if (row) this.choose(row);
  }

  reveal(row) {
    this.chosen = row;
    const top = this.shown.indexOf(row) * ROW_PX;
    this.draw();
    if (top >= 0) list.scrollTop = Math.min(Math.max(list.scrollTop, top + ROW_PX - list.clientHeight), top);
    list.setAttribute("aria-activedescendant", row ? `row-${row.id}` : "");
  }

  draw() {
    const [holder, first] = [byId("rows"), Math.floor(list.scrollTop / ROW_PX)];
    const rows = this.shown.slice(first, first + Math.ceil(list.clientHeight / ROW_PX) + 1);
    Object.assign(holder.style, { height: `${this.shown.length * ROW_PX}px`, paddingTop: `${first * ROW_PX}px` });
    while (holder.children.length > rows.length) holder.lastChild.remove();
    rows.forEach((row, index) => {
      const node = holder.children[index] ?? holder.appendChild(element("div", "", ...[0, 1, 2, 3, 4].map(() => element("span", ""))));
      Object.assign(node, { id: `row-${row.id}`, role: "option", ariaSelected: row === this.chosen, className: `row ${lookOf(row)} is-${row.tier}` });
      node.dataset.id = row.id;
      const extra = this.isSurvey ? (row.extra ?? "") : clock(row.extra);
      [row.name, row.label, number(row.score), extra, row.verdict || (row.tier === "review" ? "to review" : "")].forEach((text, cell) => {
        if (node.children[cell].textContent !== String(text)) node.children[cell].textContent = text;
      });
    });
    byId("count").textContent = this.shown.length === this.all.size ? `${this.all.size} in all` : `${this.shown.length} of ${this.all.size}`;
    byId("fresh").textContent = this.fresh ? `${this.fresh} new: sort them in` : "New ranks: sort again";
    byId("fresh").style.visibility = this.fresh || this.reranked ? "" : "hidden";
  }
}
