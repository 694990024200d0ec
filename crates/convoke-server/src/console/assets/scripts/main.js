// The console's entry point. The server renders all markup, and these modules keep it up to date and send its forms.

import "./actions.js";
import "./chat.js";
import "./composer.js";
import "./filters.js";
import "./previews.js";
import "./run-events.js";
import { announceUpdate } from "./refresh.js";
import { localize } from "./words.js";

localize(document);
announceUpdate();
document.documentElement.dataset.ready = "";
