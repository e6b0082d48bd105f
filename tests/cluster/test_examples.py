import re

import images
from expected import check_dead_letter, check_windowed
from helpers import EXAMPLES, files_under, wait_until
from kube import conditions, load_image, true_conditions


def test_dead_letter(ns, tmp_path):
    manifest, name = str(EXAMPLES / "dead-letter/job.yaml"), "dead-letter"
    ns.kubectl("apply", "-f", manifest)
    status = ns.wait_for_phase("Succeeded", name)
    ns.kubectl("wait", "pj", name, "--for", "condition=Complete", "--timeout", "1m")

    assert true_conditions(status) == {"Ready", "Complete"}
    assert {condition["observedGeneration"] for condition in conditions(status).values()} == {1}
    assert status["records"] == {"read": 6, "written": 6, "errors": 2}
    assert re.search(r"Phase: +Succeeded", ns.describe(name))
    ns.wait_for_description("Normal  Succeeded", name)
    header, row = ns.kubectl("get", "pj").splitlines()
    assert dict(zip(header.split(), row.split(), strict=True))["PHASE"] == "Succeeded"

    # The pods may have come and gone between two looks, but their Events stay.
    def scheduled():
        return {
            event["involvedObject"]["name"] for event in ns.get("events")["items"] if event["reason"] == "Scheduled"
        }

    wait_until(lambda: len(scheduled()) == 2, "the Events of two pods")
    ns.wait_for_pods(0, name)
    check_dead_letter(ns.download_claim(status["storage"]["claimName"], tmp_path) / "out")
    assert all(file.startswith(("valid", "_valid", "errors", "_errors")) for file in files_under(tmp_path / "out"))


def test_windowed(ns, tmp_path):
    # As the example's Dockerfile makes it: no shell and no libc.
    files = {"/pipeline.yaml": EXAMPLES / "windowed/pipeline.yaml"}
    load_image(images.write_image(tmp_path / "image.tar", "example.com/windowed:1", files))
    ns.kubectl("apply", "-f", str(EXAMPLES / "windowed/job.yaml"))
    status = ns.wait_for_phase("Succeeded", "windowed")
    assert status["records"]["written"] > 0
    check_windowed(ns.download_claim(status["storage"]["claimName"], tmp_path) / "out")
