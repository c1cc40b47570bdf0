import json


def test_the_first_run_alone_gives_the_prices_and_presets_lists_them(project):
    project.config = {}
    project.env |= {"ANTHROPIC_API_KEY": "test-key", "ANTHROPIC_BASE_URL": project.server.url}
    first, second = (project.zuno("run", "hi").stderr for _ in range(2))
    assert "anthropic/claude-haiku-5-5, $0.1 / $0.5: explorer, librarian" in first
    assert "zuno presets" in first
    assert "Your team" not in second
    assert (first.count("ANTHROPIC_API_KEY"), second.count("ANTHROPIC_API_KEY")) == (1, 0)
    listed = {one["name"]: one for one in json.loads(project.zuno("presets", "--format", "json").stdout)}
    assert list(listed) == [None, "thrifty", "balanced", "best"]
    assert listed["best"]["agents"][0] == {
        "name": "orchestrator",
        "model": "anthropic/claude-opus-5-6",
        "reasoning": "high",
        "price": {"input": 4, "output": 20},
    }
