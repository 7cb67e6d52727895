// A double click acts once. By its second click, another button may have slid under the pointer.

const TAP_WITHIN = 400; // milliseconds
const TAP_NEAR = 12; // pixels

/** @param {MouseEvent} event */
function isOnControl({ target }) {
  return target instanceof Element && target.closest("button, input[type=checkbox]") !== null;
}

export function ignoreSecondClicks() {
  /** @type {MouseEvent | undefined} */
  let last;
  let isTouch = false;
  let beganOnControl = false;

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

  /** The second press would take the keyboard from a field that the first click opened. */
  function keepFocus(/** @type {MouseEvent} */ event) {
    if (event.detail <= 1) beganOnControl = isOnControl(event);
    else if (beganOnControl) event.preventDefault();
  }

  /** @param {MouseEvent} event */
  function onClick(event) {
    if (!isOnControl(event)) return;
    if (isSecond(event)) {
      event.preventDefault();
      event.stopPropagation();
    } else {
      last = event;
    }
  }

  addEventListener("pointerdown", onPress, { capture: true });
  addEventListener("mousedown", keepFocus, { capture: true });
  addEventListener("click", onClick, { capture: true });
}
