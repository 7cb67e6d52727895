// A double click acts once. By its second click, another button may have slid under the pointer.

const TAP_WITHIN = 400; // milliseconds
const TAP_NEAR = 12; // pixels

export function ignoreSecondClicks() {
  /** @type {MouseEvent | undefined} */
  let last;
  let isTouch = false;

  /** Some phones count each tap as a first click. */
  function isSecond(/** @type {MouseEvent} */ event) {
    if (event.detail > 1) return true;
    if (!isTouch || !last || event.detail === 0) return false;
    const distance = Math.hypot(event.clientX - last.clientX, event.clientY - last.clientY);
    return event.timeStamp - last.timeStamp < TAP_WITHIN && distance < TAP_NEAR;
  }

  /** @param {PointerEvent} event */
  function onPress(event) {
    isTouch = event.pointerType === "touch";
  }

  /** @param {MouseEvent} event */
  function onClick(event) {
    if (!(/** @type {Element} */ (event.target).closest("button, input[type=checkbox]"))) return;
    if (isSecond(event)) {
      event.preventDefault();
      event.stopPropagation();
    } else {
      last = event;
    }
  }

  addEventListener("pointerdown", onPress, { capture: true });
  addEventListener("click", onClick, { capture: true });
}
