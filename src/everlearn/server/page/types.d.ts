// The types that the modules' JSDoc comments name. Only the type check reads this file.

type Props = Record<string, any>;
type Markup = { tag: string; props: Props; children: Child[] };
type Child = Markup | string | false | null | undefined | Child[];
type Query = Record<string, string | number | boolean | number[] | null | undefined>;
/** An event of an input or a select. */
type FieldEvent = Event & { target: HTMLInputElement };
/** Left, top, right and bottom, as fractions. */
type Box = number[];

// What the server answers. /openapi.json describes it in full.

type Progress = { done: number; total: number };
type Counts = Record<string, number>;

interface Status {
  model: string;
  revision: string;
  read_only: boolean;
  exported: boolean;
  needs_token: boolean;
  editable: boolean;
  inspect: boolean;
  progress: Progress | null;
  problem: string | null;
  problem_code: string | null;
  undo: Change | null;
  redo: Change | null;
  review: {
    keeping: boolean;
    images: number;
    latest: string | null;
    capacity: number;
    unsure_below: number;
    revision: string;
    problem: string | null;
  };
  inbox: Inbox | null;
  limits: { images: number; image_bytes: number; archive_bytes: number; name_length: number };
}

interface Inbox {
  name: string;
  state: "reading" | "ready" | "sorting";
  progress: Progress | null;
  problem: string | null;
  sorted: {
    folder: string;
    classes: Counts;
    unknown: number;
    left_out: number;
    left_out_names: string[];
  } | null;
  used_up: boolean;
}

interface Info {
  method: string;
  encoder: string;
  fast: boolean;
  crop?: Box | null;
  precision: number | null;
  tuned_before_changes: boolean;
  confidence_threshold: number;
  unknown_threshold: number;
  removed?: number;
  thresholds?: Record<string, Threshold>;
  settings?: Record<string, any>;
}

type Threshold = { false_rejects: number; different_images: number; enough_images: boolean };

interface Change {
  change: string;
  time: string;
  kind: string;
  description: string;
  undone: boolean;
  action: "undo" | "redo" | null;
  lesson: number | null;
  note: string | null;
  classes: Counts;
  notices: Notice[];
}

type Removed = { change: string; time: string; until: string; description: string };
type Sample = { id: string; path: string | null; label: string };
type Neighbour = Sample & { similarity: number };
type Suspect = Sample & { suggested: string; score: number; confirmed: boolean };
type TaughtClass = { name: string; images: number; latest: Sample[] };
type Notice = { kind: string; text: string; names: string[] };

interface Learned {
  added: number;
  repeated: number;
  relabelled: number;
  new_classes: string[];
  skipped: string[];
  suspects: Suspect[];
  notices: Notice[];
  change: string | null;
}

interface Prediction {
  label: string | null;
  confidence: number;
  familiarity: number;
  top: { label: string; confidence: number }[];
  anomaly?: number;
  defective?: boolean;
  spots?: { box: Box; anomaly: number }[];
}

interface Explained {
  prediction: Prediction;
  neighbours?: Neighbour[];
  label?: string;
  heat_map?: number[][];
  preview?: string | null;
}

type Confusion = { label: string; predicted: string; images: number };

interface Evaluation {
  accuracy: number;
  interval: number[];
  upper_bound: boolean;
  images: number;
  calibration_error: number;
  classes: Record<string, { accuracy: number }>;
  confusions: Confusion[];
  needs_images: string[];
}

interface Tuning {
  threshold: number | null;
  reached: number | null;
  coverage: number;
  curve: { precision: number; coverage: number }[];
}

interface Kept {
  id: string;
  time: string;
  kind: "defective" | "unknown" | "unsure" | "unfamiliar" | "known";
  prediction: Prediction | null;
  source: "request" | "camera" | "inbox";
  name: string | null;
}

type Group = { kind: Kept["kind"]; suggested: string | null; images: Kept[] };

interface Camera {
  name: string;
  source: string;
  online: boolean;
  problem: string | null;
  width: number | null;
  height: number | null;
  regions: Region[];
  events: CameraEvent[];
}

/** Without a name and a box, it is the whole picture. */
interface Region {
  name: string | null;
  box: Box | null;
  state: { label: string | null; confidence: number; since: string } | null;
  answer: Prediction | null;
  drift: boolean;
  defective: boolean | null;
}

interface CameraEvent {
  event: string;
  time: string;
  region?: string | null;
  label?: string | null;
  reason?: string;
}

// The page's own.

/** One of the server's cameras, or a region of it. */
type Remote = { camera: string; region: string | null };

/** A file and its path, which starts at the folder that was dropped. */
type Upload = { file: Blob; path: string };
/** An image to ask about. `crop` stands in for the model's crop. */
type Shot = Upload & { crop?: Box };
type Answer = Explained & { shot: Shot };
type Size = [width: number, height: number];

/** Files that the page holds until the server has learned them. */
interface Lesson {
  key: string;
  files: Upload[];
  /** Without one, the folders name the classes. */
  label?: string;
  /** Whether the class was on the page when it was chosen. */
  existed: boolean;
  note: string;
  crop?: Box;
  /** Addresses of recorded frames. */
  previews: string[];
  /** Why it could not be sent. */
  problem?: string;
}

interface Message {
  text: string;
  details?: string[];
  bad?: boolean;
  /** It stays until it is closed. */
  lasting?: boolean;
  /** The id of a change, or a dismissal, to offer Undo or Redo for while that is possible. */
  about?: string | Dismissal | null;
}

/** `after` is the id of the change that Undo stood at. */
type Dismissal = { images: string[]; after: string | undefined };

interface Dialog {
  key: number;
  title: string;
  kind: string;
  content: () => Child;
  close: () => void;
}

/** `value` is the last that arrived, which is out of date unless it is `fresh`. */
type Loaded<T> = { value?: T; error?: import("./lib/api.js").Refusal; fresh: boolean };
