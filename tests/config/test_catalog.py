import json

import pytest

from zuno.config.secrets import masked
from zuno.core.errors import ConfigError
from zuno.core.messages import Usage
from zuno.models.catalog import ModelUnavailable
from zuno.models.first_run import DEFAULTS, default_team, no_model_help
from zuno.models.models_dev import refresh

LAB = {"env": ["LAB_KEY", "OTHER_KEY"], "options": {"baseURL": "https://lab.example/v1/"}, "models": {"org/coder": {}}}
OPUS = "anthropic/claude-opus-5"


def test_a_listed_model_needs_only_its_key(machine):
    machine.env["OPENAI_API_KEY"] = " key\n"
    model = machine.catalog().find("openai/gpt-6.2-sol")
    endpoint = model.endpoint
    assert (endpoint.surface, endpoint.base_url, endpoint.api_key) == ("responses", "https://api.openai.com/v1", "key")
    assert model.cost(Usage(input=272_001)) > 1.9 * model.cost(Usage(input=272_000)) > 0


def test_a_model_overrides_its_provider_which_overrides_the_catalog(machine):
    own = {"id": "claude-opus-5", "limit": {"output": 99}, "cost": {"input": 1, "output": 2}, "headers": {"b": "2"}}
    own |= {"options": {"extraBody": {"y": 2}}, "provider": {"transport": "openai-compatible"}, "reasoning": False}
    options = {"apiKey": "hush", "extraBody": {"x": 1}}
    work = {"id": "anthropic", "headers": {"a": "1"}, "options": options, "models": {"big": own}}
    machine.user({"provider": {"work": work}})
    model = machine.catalog().find("work/big")
    assert (model.id, model.context, model.max_output, model.reasoning) == ("claude-opus-5", 1_000_000, 99, False)
    assert (model.options, model.endpoint.headers) == ({"extraBody": {"x": 1, "y": 2}}, {"a": "1", "b": "2"})
    assert (model.endpoint.surface, model.cost(Usage(output=10**6))) == ("chat", 2)
    assert "hush" not in repr(model) + repr(machine.load())


def test_keys_come_from_options_then_storage_then_variables(machine):
    def key():
        return machine.catalog().find("lab/org/coder").endpoint.api_key

    machine.user({"provider": {"lab": LAB}})
    machine.env |= {"LAB_KEY": "", "OTHER_KEY": "variable"}
    assert key() == "variable"
    machine.write(machine.paths.data / "auth.json", {"lab": {"type": "api", "key": "file"}, "x": {"type": "oauth"}})
    assert key() == "file"
    machine.env["ZUNO_AUTH_CONTENT"] = '{"lab": {"type": "api", "key": "inline"}}'
    assert key() == "inline"
    machine.user({"provider": {"lab": {"options": {"apiKey": "option"}}}}, "zuno.jsonc")
    assert key() == "option"


def test_a_malformed_stored_key_is_reported(machine):
    machine.env["ZUNO_AUTH_CONTENT"] = '{"anthropic": "hush"}'
    with pytest.raises(ConfigError, match="ZUNO_AUTH_CONTENT: anthropic must have the form"):
        machine.catalog().find(OPUS)


@pytest.mark.parametrize(
    ("config", "ref", "message"),
    [
        ({}, "coder", "must be written provider/model"),
        ({"provider": {"p": {"api": "http://h", "models": {"m": {}}}}}, "m", 'Did you mean "p/m"?'),
        ({}, "antropic/x", 'no provider "antropic". Did you mean "anthropic"?'),
        ({}, "anthropic/claude-opus-5.6", 'Did you mean "anthropic/claude-opus-5-6"?'),
        ({}, "anthropic/claude", 'has no model "claude"'),
        ({}, OPUS, "Set ANTHROPIC_API_KEY"),
        ({"provider": {"lab": LAB}}, "lab/org/coder", "Set LAB_KEY"),
        ({"disabled_providers": ["ollama"]}, "ollama/x", "change disabled_providers in /"),
        ({"enabled_providers": ["openai"]}, OPUS, "change enabled_providers in /"),
        ({"provider": {"ollama": {"blacklist": ["x"]}}}, "ollama/x", 'blacklist rules out "x"'),
        ({"provider": {"ollama": {"whitelist": ["y"]}}}, "ollama/x", 'whitelist rules out "x"'),
        ({"provider": {"p": {"models": {"m": {}}}}}, "p/m", "provider.p.options.baseURL must be a URL"),
        ({"provider": {"anthropic": {"options": {"apiKey": "{env:GONE}"}}}}, OPUS, '"GONE" is not set'),
        ({"provider": {"anthropic": {"options": {"apiKey": "a\nb"}}}}, OPUS, "has a line break"),
    ],
)
def test_an_unavailable_model_says_why_and_what_to_do(machine, config, ref, message):
    machine.user(config)
    catalog = machine.catalog()
    with pytest.raises(ModelUnavailable) as raised:
        catalog.find(ref)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("env", "ref", "url"),
    [
        ({}, "ollama/hf.co/a/b:q4", "http://127.0.0.1:11434/v1"),
        ({}, "lmstudio/qwen", "http://127.0.0.1:1234/v1"),
        ({"OLLAMA_HOST": "0.0.0.0"}, "ollama/a", "http://127.0.0.1:11434/v1"),
        ({"OLLAMA_HOST": "box:99"}, "ollama/a", "http://box:99/v1"),
    ],
)
def test_a_local_server_needs_no_configuration_and_costs_nothing(machine, env, ref, url):
    machine.env |= env | {"OLLAMA_API_KEY": "for the cloud"}
    model = machine.catalog().find(ref)
    assert (model.id, model.endpoint.base_url, model.endpoint.api_key) == (ref.partition("/")[2], url, None)
    assert model.cost(Usage(input=1000)) == 0


def test_a_key_goes_to_the_gateway_that_the_environment_names(machine):
    machine.env |= {"ANTHROPIC_API_KEY": "key", "ANTHROPIC_BASE_URL": "https://gateway.example/"}
    assert machine.catalog().find(OPUS).endpoint.base_url == "https://gateway.example/v1"


def test_every_model_can_be_listed_without_a_key(machine):
    machine.user({"provider": {"lab": LAB}, "disabled_providers": ["openai"]})
    machine.env["GROQ_API_KEY"] = "key"
    catalog = machine.catalog()
    providers = {one.id: one for one in catalog.providers()}
    assert (next(iter(providers)), "openai" in providers) == ("lab", False)
    assert [providers[name].usable for name in ("groq", "ollama", "lab", "google")] == [True, True, False, False]
    assert [name for name, one in providers.items() if one.set_up] == ["groq"]
    assert [(model.ref, model.cost(Usage())) for model in catalog.models("lab")] == [("lab/org/coder", None)]
    assert all(catalog.models(name) for name in providers if name not in ("ollama", "lmstudio"))


def test_secrets_are_known_and_never_printed(machine):
    machine.env |= {"GROQ_API_KEY": "hush-1", "MY_PASS": "hush-2", "REGION": "north", "LAB_KEY": "hush-3"}
    machine.write(machine.paths.data / "auth.json", {"x": {"type": "api", "key": "hush-4"}})
    options = {"apiKey": "hush-5", "baseURL": "https://me:hush-6@{env:REGION}.example/v1?key=hush-7", "maxTokens": 9}
    headers = {"Authorization": "Bearer {env:MY_PASS}", "X-Token": "Bearer hush-8", "X-Title": "zuno"}
    lab = LAB | {"options": options, "headers": headers, "models": {"m": {"name": "Monkey"}}}
    machine.user({"provider": {"keyless": lab}, "permission": {"rules": {"shell": "ask"}}})
    catalog = machine.catalog()
    assert {f"hush-{number}" for number in range(1, 9)} <= catalog.secrets()
    assert {secret for secret in catalog.secrets() if "hush" not in secret} == {"bWU6aHVzaC02"}  # as Basic spells one
    assert {"GROQ_API_KEY", "ANTHROPIC_API_KEY", "LAB_KEY", "MY_PASS"} <= catalog.key_variables()
    assert "REGION" not in catalog.key_variables()
    shown = json.dumps(masked(catalog.settings))
    assert "hush" not in shown
    assert all(part in shown for part in ("Bearer {env:MY_PASS}", "Monkey", '"maxTokens": 9', '"action": "ask"'))


def test_the_first_key_in_order_picks_a_team_from_the_snapshot(machine):
    for provider, (variable, best, cheap) in reversed([row for row in DEFAULTS.items() if row[0] != "chatgpt"]):
        machine.env[variable] = "key"
        catalog = machine.catalog()
        team = default_team(catalog)
        assert (team.model, team.small_model) == (f"{provider}/{best}", f"{provider}/{cheap}")
        assert all(part in team.notice for part in (variable, team.model, team.small_model))
        usage = Usage(input=1000, output=1000)
        assert catalog.find(team.model).cost(usage) > catalog.find(team.small_model).cost(usage) > 0
        assert variable in no_model_help({})


def test_a_default_that_a_refresh_marks_as_deprecated_gives_way(machine):
    model = {"name": "M", "tool_call": True, "reasoning": True, "limit": {}}
    model["modalities"] = {"input": ["text"], "output": ["text"]}
    models = {"gemini-4-carbon": model | {"status": "deprecated"}, "gemini-4-neon": model}
    google = {"name": "Google", "npm": "@ai-sdk/google", "env": ["GEMINI_API_KEY"], "models": models}
    refresh(json.dumps({"google": google}).encode())
    machine.env["GEMINI_API_KEY"] = "key"
    assert machine.catalog().find("google/gemini-4-carbon").deprecated
    assert default_team(machine.catalog()).model == "google/gemini-4-neon"


def test_known_mistakes_of_the_data_are_corrected(machine):
    machine.env["GEMINI_API_KEY"] = "key"
    catalog = machine.catalog()
    assert catalog.find("google/gemini-4-carbon").max_output == 65_536
    assert catalog.find("google/gemini-4-argon").deprecated


def test_no_other_key_is_picked_unasked(machine):
    machine.env |= {"GOOGLE_API_KEY": "key", "GROQ_API_KEY": "key", "HF_TOKEN": "key", "ANTHROPIC_API_KEY": " "}
    assert default_team(machine.catalog()) is None


def test_a_configured_provider_serves_when_no_usual_key_does(machine):
    machine.env |= {"LAB_KEY": "key", "OPENAI_API_KEY": "key"}
    machine.user({"provider": {"lab": LAB}, "disabled_providers": ["openai"]})
    team = default_team(machine.catalog())
    assert team.model == team.small_model == "lab/org/coder"


def test_the_default_models_can_see_and_read_pdfs(machine):
    for provider in ("anthropic", "openai", "google", "openrouter"):
        variable, *names = DEFAULTS[provider]
        machine.env[variable] = "key"
        assert all({"image", "pdf"} <= set(machine.catalog().find(f"{provider}/{name}").modalities) for name in names)


def test_attachment_turns_images_on_or_off_unless_the_modalities_are_given(machine):
    models = {"sees": {"attachment": True}, "told": {"attachment": True, "modalities": {"input": ["text", "pdf"]}}}
    blind = {"options": {"apiKey": "key"}, "models": {"gpt-5.5": {"attachment": False}}}
    machine.user({"provider": {"ollama": {"models": models}, "openai": blind}})
    found = [machine.catalog().find(ref).modalities for ref in ("ollama/sees", "ollama/told", "openai/gpt-5.5")]
    assert found == [("text", "image"), ("text", "pdf"), ("text",)]


def test_a_malformed_key_that_is_passed_over_is_mentioned(machine):
    machine.env |= {"ANTHROPIC_API_KEY": "“hush”", "GEMINI_API_KEY": "key"}
    team = default_team(machine.catalog())
    assert team.model.startswith("google/")
    assert ("The key for anthropic has" in team.notice, "hush" in team.notice) == (True, False)


def test_a_first_run_with_a_malformed_key_says_so(project):
    project.config = {}
    project.env |= {"ANTHROPIC_API_KEY": "hush\nhush", "ANTHROPIC_BASE_URL": project.server.url}
    message = project.zuno("run", "hello", status=2).stderr
    assert ("The key for anthropic has a line break" in message, "hush" in message) == (True, False)
