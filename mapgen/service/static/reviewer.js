// One person's way through the review queues: where they are, and the steps that they can undo.

import { getJson, postJson } from "./api.js";
import { followService } from "./session.js";

export class Reviewer {
  feature = null; // the one that a decision would be about
  inQueue = false; // whether it came from the queue, and not from a click
  left = null;
  wrapped = false; // whether the queue has just started again, at what was skipped
  queue; // { name, kind }
  #after = null; // the queue's cursor before the feature
  #next = null; // and past it
  #steps = [];

  get canUndo() {
    return this.#steps.length > 0;
  }

  choose(queue) {
    this.queue = queue;
    this.#after = this.left = null;
    this.select(null);
  }

  select(feature) {
    Object.assign(this, { feature, inQueue: false, wrapped: false });
  }

  async count() {
    this.left = (await this.#read({ limit: 0 })).left;
  }

  /** Go to the feature of the queue that is due. */
  async resume() {
    this.select(null); // should the request fail, no key may decide on the last feature again
    let page = await this.#read({ limit: 1, after: this.#after });
    const wrapped = !page.features.length && page.left > 0;
    if (wrapped) [page, this.#after] = [await this.#read({ limit: 1 }), null];
    const [feature = null] = page.features;
    Object.assign(this, { feature, inQueue: Boolean(feature), left: page.left, wrapped });
    this.#next = page.next;
  }

  async skip() {
    if (!this.inQueue) return this.resume();
    this.#remember(null);
    await this.#moveOn();
  }

  /** `verb` is "accept" or "reject". */
  judge(verb) {
    return this.#decide(verb, { ids: [this.feature.properties.id] });
  }

  reshape(geometry, onStored) {
    return this.#decide("reshape", { id: this.feature.properties.id, geometry }, onStored);
  }

  draw(geometry, onStored) {
    return this.#decide("draw", { geometry }, onStored);
  }

  /** Undo the last decision or skip, and go back to its feature. */
  async undo() {
    const step = this.#steps.at(-1);
    if (step.key) await this.#undoStep(step);
    this.#steps.pop();
    [this.queue, this.#after] = [step.queue, step.after];
    if (step.inQueue) return this.resume();
    this.select(step.feature);
    await this.count();
  }

  /** Undo the decision that stands on the feature, whoever made it and whenever. */
  async takeBack() {
    await this.#post("undo", { ids: [this.feature.properties.id] });
    this.#steps = []; // one of them may have been that decision
    await this.#moveOn();
  }

  /** By its key, so that a later decision of another reviewer on the same feature stays. */
  async #undoStep({ key }) {
    try {
      await this.#post("undo", { keys: [key] });
    } catch (error) {
      // Someone else has undone it, and it must not bar the way to earlier steps.
      if (error.status === 404) this.#steps.pop();
      throw error;
    }
  }

  async #decide(verb, body, onStored) {
    const [decision] = (await this.#post(verb, body)).decisions;
    onStored?.();
    this.#remember(decision.key);
    await this.#moveOn();
  }

  #remember(key) {
    this.#steps.push({ key, queue: this.queue, after: this.#after, feature: this.feature, inQueue: this.inQueue });
  }

  /** After a feature that was clicked or drawn, the view stays where the user has put it. */
  #moveOn() {
    if (this.inQueue) {
      this.#after = this.#next;
      return this.resume();
    }
    this.select(null);
    return this.count();
  }

  async #post(verb, body) {
    const reply = await postJson(`v1/review/${verb}`, body);
    followService();
    return reply;
  }

  #read({ limit, after }) {
    const query = new URLSearchParams({ limit });
    if (after) query.set("after", after);
    if (this.queue.kind) query.set("class", this.queue.kind);
    return getJson(`v1/review/queues/${this.queue.name}?${query}`);
  }
}
