"""The explorer's end of the notebook's channel."""

from typing import Any

import anywidget
import traitlets

from fusescope_widgets import assets


class ExplorerWidget(anywidget.AnyWidget):
    """Shows `_state` and `_jobs`. The page sends messages with an `id`, and `_reply` answers."""

    _esm = assets.script("notebook.js")
    _css = assets.style()
    _state = traitlets.Dict().tag(sync=True)
    _jobs = traitlets.Dict().tag(sync=True)

    def _reply(self, message: dict[str, Any], answer: Any) -> None:
        """Bytes are a file, and travel as they are."""
        if isinstance(answer, bytes):
            self.send({"id": message["id"], "answer": {}}, [answer])
        else:
            self.send({"id": message["id"], "answer": answer})
