// What the address map and the timeline share: a range that zooms and pans, a sharp canvas that follows
// the window and the theme, and one set of controls for keys, buttons, wheel and pointer.

/** @type {(value: number, low: number, high: number) => number} */
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

/** The visible part of the range from `low` to `high`. */
class Viewport {
  /** @param {number} low @param {number} high @param {number} minSpan */
  constructor(low, high, minSpan) {
    this.low = this.start = low;
    this.whole = this.span = Math.max(high - low, 1);
    this.minSpan = Math.min(minSpan, this.whole);
  }

  get end() {
    return this.start + this.span;
  }
  get zoomed() {
    return this.span < this.whole;
  }

  /**
   * Makes the view `span` wide, and scrolls it so that `position` lies `fraction` of the way across.
   * @type {(position: number, fraction: number, span?: number) => void}
   */
  place(position, fraction, span = this.span) {
    this.span = clamp(span, this.minSpan, this.whole);
    this.start = clamp(position - fraction * this.span, this.low, this.low + this.whole - this.span);
  }

  /**
   * Zooms in by `factor`, keeping the position `anchor` at the same place on the screen.
   * @type {(factor: number, anchor: number) => void}
   */
  zoom(factor, anchor) {
    this.place(anchor, (anchor - this.start) / this.span, this.span / factor);
  }

  /** @type {(distance: number) => void} */
  pan(distance) {
    this.place(this.start + distance, 0);
  }

  /** @type {(position: number) => boolean} */
  contains(position) {
    return position >= this.start && position <= this.end;
  }
}

/**
 * @typedef {object} Surface A cleared canvas, measured in CSS pixels.
 * @property {CanvasRenderingContext2D} context
 * @property {number} width
 * @property {number} height
 * @property {(name: string) => string} colour Looks a name up in colours.css.
 */

/**
 * @typedef {object} ChartHooks
 * @property {(surface: Surface) => void} draw
 * @property {(x: number, y: number) => number} positionAt
 * @property {() => number | null} selectedPosition The position that stays fixed when a key zooms.
 * @property {(position: number | null) => void} hover
 * @property {(position: number) => void} select
 * @property {Record<string, () => void>} keys By KeyboardEvent.key, in lower case.
 */

/** @type {(canvas: HTMLCanvasElement) => Surface} */
function prepareSurface(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const style = getComputedStyle(canvas);
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `11px ${style.fontFamily}`;
  context.textBaseline = "middle";
  return { context, width, height, colour: (name) => style.getPropertyValue(`--${name}`).trim() };
}

/** @type {(canvas: HTMLCanvasElement, view: Viewport, hooks: ChartHooks, redraw: () => void) => void} */
function bindPointer(canvas, view, hooks, redraw) {
  const DRAG_PIXELS = 4;
  /** @type {(event: MouseEvent) => number} */
  const positionOf = (event) => hooks.positionAt(event.offsetX, event.offsetY);
  /** @type {{x: number, y: number, position: number, dragged: boolean} | null} */
  let press = null;

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    press = { x: event.offsetX, y: event.offsetY, position: positionOf(event), dragged: false };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (press) press.dragged ||= Math.hypot(event.offsetX - press.x, event.offsetY - press.y) > DRAG_PIXELS;
    if (press?.dragged) view.pan(press.position - positionOf(event));
    else hooks.hover(positionOf(event));
    redraw();
  });
  canvas.addEventListener("pointerup", (event) => {
    if (press && !press.dragged) hooks.select(positionOf(event));
    press = null;
    redraw();
  });
  canvas.addEventListener("pointerleave", () => {
    press = null;
    hooks.hover(null);
    redraw();
  });
  canvas.addEventListener("dblclick", (event) => {
    view.zoom(4, positionOf(event));
    redraw();
  });
  canvas.addEventListener(
    "wheel",
    (event) => {
      // A plain wheel scrolls the page. A pinch on a touchpad arrives with Ctrl.
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      view.zoom(2 ** clamp(-event.deltaY / (event.deltaMode === 0 ? 60 : 3), -1, 1), positionOf(event));
      redraw();
    },
    { passive: false },
  );
}

/**
 * Attaches the event handlers for the section's canvas and its [data-key] buttons. The canvas follows the window's size
 * and theme until `signal` aborts. Returns a function that schedules a redraw.
 * @type {(section: HTMLElement, view: Viewport, hooks: ChartHooks, signal: AbortSignal) => () => void}
 */
function startChart(section, view, hooks, signal) {
  const canvas = /** @type {HTMLCanvasElement} */ (find(section, "canvas"));
  let frame = 0;
  const draw = () => {
    cancelAnimationFrame(frame);
    frame = 0;
    if (canvas.clientWidth > 0) hooks.draw(prepareSurface(canvas));
  };
  const redraw = () => {
    frame ||= requestAnimationFrame(draw);
  };

  /** @param {number} factor */
  const zoom = (factor) => {
    const selected = hooks.selectedPosition();
    view.zoom(factor, selected !== null && view.contains(selected) ? selected : view.start + view.span / 2);
  };
  /** @type {Map<string, () => void>} */
  const keys = new Map(
    Object.entries({
      "+": () => zoom(2),
      "=": () => zoom(2),
      "-": () => zoom(1 / 2),
      0: () => view.place(view.low, 0, view.whole),
      pageup: () => view.pan(-view.span / 2),
      pagedown: () => view.pan(view.span / 2),
      ...hooks.keys,
    }),
  );
  /** @param {string} key */
  const run = (key) => {
    hooks.hover(null);
    keys.get(key)?.();
    redraw();
  };
  canvas.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !keys.has(event.key.toLowerCase())) return;
    event.preventDefault();
    run(event.key.toLowerCase());
  });
  for (const control of section.querySelectorAll("[data-key]")) {
    control.addEventListener("click", () => run(control.getAttribute("data-key") ?? ""));
  }
  bindPointer(canvas, view, hooks, redraw);

  // An observer fires once when it starts, which makes the first drawing before the page is painted.
  const observer = new ResizeObserver(draw);
  observer.observe(canvas);
  signal.addEventListener("abort", () => observer.disconnect());
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw, { signal });
  return redraw;
}
