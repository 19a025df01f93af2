"""Some open models write their reasoning into the answer, between <think> tags."""

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkingFilter:
    """Holds back a leading <think> block, however the text is cut into chunks."""

    def __init__(self, active: bool) -> None:
        self.thought = ""
        self._state = "start" if active else "answer"
        self._held = ""
        self._thoughts: list[str] = []

    def feed(self, text: str) -> str:
        if self._state == "answer":
            return text
        text, self._held = self._held + text, ""
        if self._state == "start":
            if _OPEN.startswith(text.lstrip()):
                self._held = text
                return ""
            if not text.lstrip().startswith(_OPEN):
                self._state = "answer"
                return text
            self._state, text = "thinking", text.lstrip().removeprefix(_OPEN)
        if self._state == "thinking":
            thought, closed, text = text.partition(_CLOSE)
            if not closed:  # The closing tag may have begun in this chunk.
                self._thoughts.append(thought[: -len(_CLOSE)])
                self._held = thought[-len(_CLOSE) :]
                return ""
            self._state, self.thought = "gap", "".join([*self._thoughts, thought]).strip()
        if text := text.lstrip():
            self._state = "answer"
        return text

    def whole(self, text: str) -> str:
        return self.feed(text) + self.end()

    def end(self) -> str:
        if self._state == "thinking":
            self.thought = "".join([*self._thoughts, self._held]).strip()
        return self._held if self._state == "start" else ""
