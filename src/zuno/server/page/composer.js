// Where the person writes, chooses who gets it, and stops the work.

import { el, fill } from "./dom.js";

const isTouched = () => matchMedia("(pointer: coarse)").matches;

export class Composer {
  #text = el("textarea", { rows: 1, "aria-label": "Message", onkeydown: (event) => this.#onKey(event) });
  #target = el("select", { "aria-label": "Send to" });
  #send = el("button.primary", { onclick: () => this.#submit() }, "Send");
  #stop = el("button", { hidden: true, onclick: () => this.actions.stop() }, "Stop");
  node = el("div.composer", this.#text, el("div.actions", this.#target, this.#stop, this.#send));
  #drafts = new Map();
  #session = null;

  // `actions` has `send(text, job)` and `stop()`.
  constructor(actions) {
    this.actions = actions;
  }

  offer(workflows, councils) {
    const option = (kind) => ({ name }) => el("option", { value: JSON.stringify({ kind, name }) }, `Run ${kind}: ${name}`);
    fill(this.#target, el("option", { value: "null" }, "Message"), workflows.map(option("workflow")), councils.map(option("council")));
  }

  // Each session keeps its own draft. With no branch, it writes to a session that is yet to be made.
  address(branch) {
    this.#drafts.set(this.#session, this.#text.value);
    this.#session = branch?.id ?? null;
    this.#text.value = this.#drafts.get(this.#session) ?? "";
    this.#text.placeholder = branch ? `Write to ${branch.agent}…` : "Give the team a task…";
    this.#target.selectedIndex = 0;
    this.#target.disabled = Boolean(branch?.parentID);
  }

  focus() {
    if (!isTouched()) this.#text.focus(); // there, the keyboard would cover half of the page
  }

  set working(working) {
    this.#stop.hidden = !working;
  }

  #onKey(event) {
    const isComposing = event.isComposing || event.keyCode === 229; // Safari ends the composition before its last key
    if (event.key !== "Enter" || event.shiftKey || isComposing || isTouched()) return;
    event.preventDefault();
    this.#submit();
  }

  async #submit() {
    const [text, session] = [this.#text.value, this.#session];
    if (!text.trim() || this.#send.disabled) return;
    this.#send.disabled = true;
    try {
      await this.actions.send(text, JSON.parse(this.#target.value || "null"));
    } finally {
      this.#send.disabled = false;
    }
    if (session !== this.#session) return this.#drafts.delete(session);
    if (this.#text.value.startsWith(text)) this.#text.value = this.#text.value.slice(text.length);
    this.#target.selectedIndex = 0;
  }
}
