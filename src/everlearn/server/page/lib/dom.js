// Views describe elements with `h`, and `redraw` makes the document match. Strings become text
// nodes, never markup, so any name is safe to show.

const SVG_TAGS = new Set(["svg", "path", "polyline", "circle", "text"]);
const LIVE_PROPERTIES = new Set(["value", "checked", "indeterminate", "muted", "srcObject"]);

/** @typedef {{props: Props, children: Map<string, any>}} Drawn */
/** @type {Drawn} */
const NOTHING_DRAWN = { props: {}, children: new Map() };
/** @type {WeakMap<Element, Drawn>} */
const drawn = new WeakMap();
/** @type {() => Child} */
let view = () => null;
/** @type {(() => void)[]} */
let afterwards = [];
let scheduled = false;

/**
 * Describes an element. `props` are attributes and event handlers, and:
 * - `key`, by which an item of a list keeps its element when it moves;
 * - `style`, an object;
 * - `drawn(element)`, called after each drawing.
 * @param {string} tag
 * @param {Props} props
 * @param {Child[]} children
 * @returns {Markup}
 */
export function h(tag, props = {}, ...children) {
  return { tag, props, children };
}

/** @param {() => Child} page */
export function mount(page) {
  view = page;
  redraw();
}

/** Event handlers need not call this. Code that changes the state at another time does. */
export function redraw() {
  if (scheduled) return;
  scheduled = true;
  queueMicrotask(draw);
}

/** @param {() => void} action */
export function afterDrawing(action) {
  afterwards.push(action);
  redraw();
}

function draw() {
  scheduled = false;
  const focusedId = document.activeElement?.id;
  patch(document.body, h("body", {}, view()));
  if (focusedId && document.activeElement === document.body) {
    // An element loses the keyboard when it is moved.
    document.getElementById(focusedId)?.focus({ preventScroll: true });
  }
  const actions = afterwards;
  afterwards = [];
  for (const action of actions) action();
}

/**
 * @param {Element} element
 * @param {Markup} markup
 */
function patch(element, { props, children }) {
  const before = drawn.get(element) ?? NOTHING_DRAWN;
  const wanted = new Map(identified(children, ""));
  for (const [identity, node] of before.children) {
    if (!wanted.has(identity)) node.remove();
  }
  const nodes = new Map();
  let next = element.firstChild;
  for (const [identity, child] of wanted) {
    const node = before.children.get(identity) ?? create(child);
    if (typeof child !== "string") patch(node, child);
    else if (node.textContent !== child) node.textContent = child;
    if (node === next) next = node.nextSibling;
    else element.insertBefore(node, next);
    nodes.set(identity, node);
  }
  for (const name of Object.keys({ ...before.props, ...props })) {
    setProp(element, name, props[name], before.props[name]);
  }
  drawn.set(element, { props, children: nodes });
}

/**
 * A child without a key is known by its place, and one that is left out still holds its place.
 * @param {Child[]} children
 * @param {string} prefix
 * @returns {[string, Markup | string][]}
 */
function identified(children, prefix) {
  return children.flatMap((child, index) => {
    const place = `${prefix}${index}.`;
    if (Array.isArray(child)) return identified(child, place);
    if (!child) return [];
    if (typeof child === "string") return [[place, child]];
    return [[`${child.tag} ${prefix} ${child.props.key ?? place}`, child]];
  });
}

/** @param {Markup | string} child */
function create(child) {
  if (typeof child === "string") return document.createTextNode(child);
  if (SVG_TAGS.has(child.tag)) {
    return document.createElementNS("http://www.w3.org/2000/svg", child.tag);
  }
  return document.createElement(child.tag);
}

/**
 * @param {any} element
 * @param {string} name
 * @param {any} value
 * @param {any} before
 */
function setProp(element, name, value, before) {
  if (name === "key") return;
  if (name === "drawn") {
    if (value) afterwards.push(() => value(element));
  } else if (name.startsWith("on")) {
    element[name] = value ? redrawing(value) : null;
  } else if (name === "style") {
    for (const key of Object.keys({ ...before, ...value })) {
      element.style.setProperty(key, value?.[key] ?? "");
    }
  } else if (LIVE_PROPERTIES.has(name)) {
    if (value !== undefined && element[name] !== value) element[name] = value;
  } else if (value === undefined || value === null || value === false) {
    element.removeAttribute(name);
  } else if (value !== before) {
    element.setAttribute(name, value);
  }
}

/**
 * @template {Event} E
 * @param {(event: E) => unknown} handler
 * @returns {(event: E) => void}
 */
export function redrawing(handler) {
  return (event) => {
    const result = handler(event);
    redraw();
    if (result instanceof Promise) result.finally(redraw);
  };
}
