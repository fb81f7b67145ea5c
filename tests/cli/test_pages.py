"""How explanations and simulations read, in a pipe and on a terminal."""

import re
import sys

import pytest

from scheduler.cli.explain_page import print_explanation
from scheduler.sandbox import manifests as m
from tests.support.commands import command, workload, write
from tests.support.explaining import explained

STYLE = re.compile(r"\x1b\[[0-9;]*m")


@pytest.fixture
def shown(capsys, monkeypatch):
    def shown(report, *, terminal=False, node=None):
        monkeypatch.setenv("COLUMNS", "80")
        monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
        print_explanation(report, only_node=node)
        return capsys.readouterr().out

    return shown


def test_a_piped_explanation_is_plain_columns(shown):
    cluster = m.node("n1"), m.pod("low", cpu=3, node="n1"), m.node("n2", cpu=1, taints=[m.taint("gpu")])
    assert shown(explained(m.pod("web", cpu=2, priority=5), *cluster)) == (
        "Pod default/web fits on none of 2 nodes, until other pods have left.\n"
        "Requests  cpu 2; priority 5\n"
        "Profile   berth\n"
        "Config    kube-scheduler's default plugins\n"
        'Waiting   No scheduler has answered it: is one running for schedulerName "berth"?\n'
        "\n"
        "Why not, nearest miss first\n"
        "COUNT  NODES  PROBLEM\n"
        "    1  n1     is 1 cpu short (1 of 4 free)\n"
        "    1  n2     has taint gpu:NoSchedule\n"
        "              and is 1 cpu short (1 of 1 free)\n"
        "\n"
        "What would help\n"
        "n1  lower the pod's cpu request to 1\n"
        "n1  stop default/low, for which no other node has room\n"
        "n2  tolerate the taint gpu:NoSchedule, and lower the pod's cpu request to 1\n"
        "\n"
        "Preemption  would evict default/low (priority 0) to make room on n1.\n"
    )


@pytest.mark.parametrize(
    ("priority", "node", "expected"),
    [
        (5, "n1", "would evict default/low (priority 0) to make room on n1."),
        (5, "n2", "would choose another node, n1."),
        (0, "n1", "would not help."),
    ],
)
def test_an_answer_for_one_node_names_no_victim_for_another(shown, priority, node, expected):
    cluster = m.node("n1"), m.pod("low", cpu=3, node="n1"), m.node("n2", cpu=1)
    report = explained(m.pod("web", cpu=2, priority=priority), *cluster, node=node)
    assert shown(report, node=node).endswith(f"Preemption  {expected}\n")


def test_nodes_that_lack_the_resource_altogether_take_one_line(shown):
    gpu = {"example.com/gpu": 1}
    plain = [m.node(f"n{i}", cpu=i, taints=[m.taint("team")] * (i % 2)) for i in range(1, 7)]
    text = shown(explained(m.pod("p", cpu="4500m", requests=gpu), m.node("gpu", resources=gpu), *plain))
    rows = text.partition("PROBLEM\n")[2].partition("\n\n")[0].splitlines()
    assert [" ".join(row.split()) for row in rows] == [
        "1 gpu is 0.5 cpu short (4 of 4 free)",
        "6 n6, n4, n2 +3 has no example.com/gpu",
    ]


def test_five_thousand_nodes_fit_one_screen_and_each_is_counted(shown):
    nodes = [
        m.node(
            f"node-{i}",
            cpu=f"{1000 + i}m",
            memory=f"{1 + i % 7}Gi",
            labels={"disk": "ssd" if i % 2 else "hdd"},
            taints=[m.taint("team", str(i % 50))] * (i % 3 == 0),
            unschedulable=i % 11 == 0,
        )
        for i in range(5000)
    ]
    text = shown(explained(m.pod("p", cpu=7, memory="2Gi", nodeSelector={"disk": "ssd"}), *nodes), terminal=True)
    lines = STYLE.sub("", text).splitlines()
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 80
    counts = [found[1] for line in lines if (found := re.match(r"(?:and)? *([\d,]+) ", line))]
    assert sum(int(count.replace(",", "")) for count in counts) == 5000


@pytest.mark.parametrize("terminal", [False, True])
def test_users_text_stays_text(shown, terminal):
    text = "[/red]:smile:\x1b[2J\nx"
    status = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "R", "message": text}]}
    out = shown(explained(m.pod("p", status=status), m.node("n1", taints=[m.taint(text)])), terminal=terminal)
    assert "\x1b" not in (STYLE.sub("", out) if terminal else out)
    assert out.count(r"[/red]:smile:\x1b[2J\nx") == 3


def test_a_terminal_gets_progress_and_the_first_rows_and_a_pipe_gets_every_row(tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    nodes = write(tmp_path / "nodes.yaml", m.node("n1", cpu=30))
    web = write(tmp_path / "web.yaml", workload("StatefulSet", "web", m.pod("", cpu=1), replicas=40))
    piped, terminal = (command("simulate", "-f", nodes, web, terminal=terminal) for terminal in (False, True))
    assert (piped.code, piped.err, piped.out.count("default/web-")) == (1, "", 40)
    assert piped.out.endswith("30 of 40 pods placed, 10 Pending. 1 node, 0 idle.\n")
    assert "30/30 100%" in piped.out
    assert "and 10 more" in terminal.out
    assert "default/web-30 +9" in terminal.out
    assert "Scheduling" in terminal.err
