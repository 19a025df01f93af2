"""file:FOLDER writes the body to a file, or starts a route for each file that appears."""

from cameleer_llm.components.file.folder import FileOptions
from cameleer_llm.components.file.reading import consume, poll
from cameleer_llm.components.file.writing import produce
from cameleer_llm.engine import Component

component = Component(
    producer=produce, consumer=consume, poller=poll, path="directoryName", options=FileOptions, internal=True
)
