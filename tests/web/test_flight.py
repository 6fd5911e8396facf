from prismd.messages import Detection
from prismd.web.flight import FlightBoard


def test_a_still_object_keeps_its_row_when_its_peak_moves_to_the_edge():
    board = FlightBoard(None)
    sightings = (239.5, (233, 237, 295, 304)), (231.5, (227, 238, 289, 306)), (9.5, (5, 5, 20, 300))
    for seq, (x, box) in enumerate(sightings):
        common = {"source": "cam", "label": "net", "score": 0.9, "y": 280.5}
        board.add(Detection(time_ns=seq, seq=seq, frame=seq, x=x, box=box, **common))
    board.state("", 0)
    board.evidence.close()
    assert [*board._rows] == ["0", "2"]
