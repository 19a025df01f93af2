"""The example in routes/saga-tool, with its pretend suppliers."""

import socket
from pathlib import Path

from tests.engine.support import serve

EXAMPLE = Path(__file__).parents[2] / "routes/saga-tool"


async def test_a_trip_is_booked_once_and_whole_or_not_at_all(routes, caplog):
    with socket.create_server(("127.0.0.1", 0)) as probe:  # The route has to know its own port at load.
        port = probe.getsockname()[1]

    async def book(request_id, city, nights=3):
        reply = await client.post(
            "/tools/book-trip", json={"requestId": request_id, "city": city, "nights": nights}
        )
        return reply.status, await reply.json()

    async with serve(routes.run(EXAMPLE, properties={"camel.server.port": port})) as client:
        status, trip = await book("trip-0001", "Lisbon")
        assert (status, trip["flight"][:8], trip["hotel"][:7]) == (200, "flights-", "hotels-")
        assert await book("trip-0001", "Lisbon") == (200, {"status": "duplicate"})
        assert (await book("trip-0002", "Atlantis"))[0] == 502
        status, refusal = await book("short", "Lisbon", nights=0)
        assert (status, len(refusal["errors"])) == (400, 2)
    assert [record.message for record in caplog.records if "pretend" in record.name] == [
        "flights: booked trip-0001",
        "hotels: booked trip-0001",
        "flights: booked trip-0002",
        "hotels: cancelled trip-0002",
        "flights: cancelled trip-0002",
    ]
