// Replay and its bar. It only reveals what was recorded.
"use strict";

class Replay {
  #reader;
  #timer;
  #speed = 1;

  constructor(reader) {
    this.#reader = reader;
    reader.addEventListener("move", () => this.#showPosition());
    $("#play").onclick = () => this.toggle();
    $("#next").onclick = () => this.stepBy(1);
    $("#back").onclick = () => this.stepBy(-1);
    $("#leave").onclick = () => this.leave();
    $("#scrub").oninput = ({ target }) => {
      this.pause();
      this.#seek(+target.value, Infinity);
    };
    $("#speed").onclick = ({ target }) => {
      this.#speed = this.#speed === 4 ? 1 : this.#speed * 2;
      target.textContent = `${this.#speed}×`;
    };
  }

  get #isPlaying() {
    return document.body.classList.contains("playing");
  }

  get #isAtEnd() {
    const { index, step, steps, messages } = this.#reader;
    return index === messages.total - 1 && step >= steps.length - 1;
  }

  async toggle() {
    const { index, isReplaying, messages } = this.#reader;
    if (this.#isPlaying || !messages.total) return this.pause();
    document.body.classList.add("playing");
    this.#label();
    if (!isReplaying || this.#isAtEnd) await this.#seek(index === messages.total - 1 ? 0 : index, 0);
    this.#playOn(true);
  }

  pause() {
    clearTimeout(this.#timer);
    document.body.classList.remove("playing");
    this.#label();
  }

  stepBy(direction) {
    this.pause();
    return this.#advance(direction);
  }

  /** Stop replaying, and stay where the replay had got to. */
  leave() {
    this.#reader.isReplaying = false;
    this.pause();
    return this.#reader.show(this.#reader.index);
  }

  #seek(index, step) {
    this.#reader.isReplaying = this.#reader.messages.total > 0;
    return this.#reader.show(index, step);
  }

  /** Take one step, passing over messages that have nothing to show. Returns whether it could. */
  async #advance(direction) {
    const reader = this.#reader, step = reader.step + direction, index = reader.index + direction;
    if (!reader.isReplaying) return this.#seek(reader.index, 0);
    if (step >= 0 && step < reader.steps.length) return reader.show(reader.index, step);
    if (index < 0 || index >= reader.messages.total) return false;
    if (!(await reader.show(index, direction > 0 ? 0 : Infinity))) return false;
    return reader.steps.length > 0 || this.#advance(direction);
  }

  #playOn(hasMoved) {
    clearTimeout(this.#timer);
    if (!hasMoved || !this.#isPlaying || this.#isAtEnd) return this.pause();
    const now = this.#reader.steps[this.#reader.step];
    const reading = !now || now.matches(".tool") ? 1500 : Math.min(3500, 900 + 8 * now.textContent.trim().length);
    this.#timer = setTimeout(async () => this.#playOn(await this.#advance(1)), reading / this.#speed);
  }

  #label() {
    $("#play span").textContent = this.#isPlaying ? "Pause" : this.#reader.isReplaying ? "Play" : "Replay";
  }

  #showPosition() {
    const { index, messages: { total } } = this.#reader;
    Object.assign($("#scrub"), { max: total - 1, value: index });
    $("#position").value = `${formatNumber(index + 1)} / ${formatNumber(total)}`;
    const ticks = $$("#ticks i"), now = Math.floor(((index + 0.5) * ticks.length) / total);
    ticks.forEach((tick, at) => {
      tick.classList.toggle("past", at < now);
      tick.classList.toggle("now", at === now);
    });
    this.#label();
  }
}
