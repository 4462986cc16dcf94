"""Each way of writing a limit on a container."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuwarden.discovery.dialects import LABELS, VARIABLES, DialectSettings, read_requested
from gpuwarden.model.limits import Limits

CARD_MIB = 81559


def read(words: str, **options):
    pairs = dict(word.split("=", 1) for word in words.split())
    labels = {key: value for key, value in pairs.items() if "/" in key}
    return read_requested(
        labels, {k: pairs[k] for k in pairs.keys() - labels}, DialectSettings(**options)
    )


def figures(limits: Limits) -> tuple[int | None, int | None]:
    stored = Limits.model_validate_json(limits.model_dump_json())
    return stored.cores, stored.memory and stored.memory.on_card(CARD_MIB << 20) >> 20


@pytest.mark.parametrize(
    ("words", "cores", "mib"),
    [
        ("gpuwarden.io/cores=30% gpuwarden.io/memory=8GB", 30, 8192),
        ("CUDA_DEVICE_SM_LIMIT=30 CUDA_DEVICE_MEMORY_LIMIT=20000m", 30, 20000),
        ("CUDA_DEVICE_MEMORY_LIMIT=4Gi", None, 4096),
        ("CUDA_DEVICE_MEMORY_LIMIT=0.5g", None, 512),
        ("CUDA_DEVICE_MEMORY_LIMIT=1073741824 GPU_CORE_UTILIZATION_POLICY=FORCE", None, 1024),
        ("CUDA_DEVICE_SM_LIMIT=0 CUDA_DEVICE_MEMORY_LIMIT=0m", None, None),
        ("CUDA_DEVICE_SM_LIMIT=100", 100, None),
        ("nvidia.com/gpu=1 nvidia.com/gpucores=30 nvidia.com/gpumem=20k", 30, 20000),
        ("nvidia.com/gpumem-percentage=50", None, 40779),
        ("nvidia.com/gpumem-percentage=50 nvidia.com/gpumem=3000", None, 3000),
        ("volcano.sh/vgpu-cores=25 volcano.sh/vgpu-memory=3000", 25, 3000),
        ("volcano.sh/vgpu-memory-percentage=10", None, 8155),
        ("volcano.sh/vgpu-memory-percentage=10 volcano.sh/vgpu-memory=3000", None, 8155),
        ("volcano.sh/gpu-mem.128Mi=40 volcano.sh/gpu-core.percentage=60", 60, 5120),
        (
            "volcano.sh/gpu-mem.128Mi=40 volcano.sh/gpu-core.percentage=160 volcano.sh/gpu-num=2",
            80,
            2560,
        ),
        ("nvidia.com/gpu=0.5", None, 40704),
        ("MTHREADS_QOS_MEMORY_LIMIT=3221225472", None, 3072),
        ("MTHREADS_QOS_MEMORY_LIMIT=0", None, None),
        ("gpuwarden.io/cores=10 CUDA_DEVICE_SM_LIMIT=90 CUDA_DEVICE_MEMORY_LIMIT=1g", 10, 1024),
    ],
)
def test_a_spelling_gives_its_limits(words, cores, mib):
    requested = read(words)
    assert (figures(requested.limits), requested.problems, requested.ignored) == (
        (cores, mib),
        [],
        [],
    )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("gpuwarden.io/cores=thirty CUDA_DEVICE_SM_LIMIT=90", "not a share"),
        ("gpuwarden.io/cores=0", "not a share"),
        ("gpuwarden.io/memory=8192", "no unit"),
        ("gpuwarden.io/core=30", "unknown label"),
        ("gpuwarden.io/weight=0", "not a weight"),
        ("gpuwarden.io/priority=urgent CUDA_TASK_PRIORITY=0", "low, normal, high"),
        ("gpuwarden.io/policy=fair", "strict, elastic, off"),
        ("CUDA_TASK_PRIORITY=2", "0 for high"),
        ("CUDA_DEVICE_SM_LIMIT=", "not a share"),
        ("CUDA_DEVICE_SM_LIMIT=150", "not a share"),
        ("CUDA_DEVICE_MEMORY_LIMIT=20000", "from 1Mi"),
        ("CUDA_DEVICE_MEMORY_LIMIT_0=lots", "not a size"),
        ("nvidia.com/gpumem=8Gi", "not a plain number"),
        ("nvidia.com/gpu=1.5", "whole number"),
        ("volcano.sh/gpu-mem.128Mi=8 volcano.sh/gpu-num=0", "gpu-num"),
        ("GPU_CORE_UTILIZATION_POLICY=forced", "force, default or disable"),
    ],
)
def test_what_cannot_be_read_is_named_and_sets_nothing(words, cause):
    requested = read(words)
    [problem] = requested.problems
    assert problem.startswith(words.partition("=")[0]) and cause in problem
    assert not requested.limits.given() and not any(
        each.given() for each in requested.by_card.values()
    )


def test_a_cards_own_variable_beats_the_general_one_but_not_a_label():
    requested = read(
        "gpuwarden.io/cores=10 CUDA_DEVICE_SM_LIMIT_1=90 "
        "CUDA_DEVICE_MEMORY_LIMIT=1g CUDA_DEVICE_MEMORY_LIMIT_1=2g"
    )
    assert (figures(requested.limits), figures(requested.by_card[1])) == ((10, 1024), (None, 2048))


@pytest.mark.parametrize(
    ("opt_out", "lifted"),
    [
        ("GPU_CORE_UTILIZATION_POLICY=disable", (100, 1024)),
        ("CUDA_DISABLE_CONTROL=true", (100, CARD_MIB)),
    ],
)
def test_an_opt_out_counts_only_where_the_operator_allows_it(opt_out, lifted):
    words = f"CUDA_DEVICE_SM_LIMIT=30 CUDA_DEVICE_MEMORY_LIMIT=1g {opt_out}"
    assert figures(read(words).limits) == (30, 1024) and "allow_opt_out" in read(words).ignored[0]
    assert figures(read(words, allow_opt_out=True).limits) == lifted


def test_the_operators_rounding_and_factor():
    assert figures(read("MTHREADS_QOS_MEMORY_LIMIT=3g", round_sgpu_memory=True).limits)[1] == 4096
    assert figures(read("volcano.sh/vgpu-memory=300", volcano_memory_factor=10).limits)[1] == 3000


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("gpuwarden.io/weight=2 MTHREADS_QOS_COMPUTING_POWER_WEIGHT=9", {"weight": 2}),
        ("MTHREADS_QOS_COMPUTING_POWER_WEIGHT=99999", {"weight": 99999}),
        ("gpuwarden.io/priority=Low nvidia.com/priority=0", {"priority": "low"}),
        ("nvidia.com/priority=1 CUDA_TASK_PRIORITY=0", {"priority": "normal"}),
        ("CUDA_TASK_PRIORITY=0", {"priority": "high"}),
        (
            "gpuwarden.io/ceiling=60% gpuwarden.io/policy=elastic",
            {"ceiling": 60, "policy": "elastic"},
        ),
    ],
)
def test_a_spelling_gives_its_terms(words, expected):
    requested = read(words)
    assert (requested.limits.given(), requested.problems, requested.ignored) == (expected, [], [])


@pytest.mark.parametrize(
    ("words", "policy"),
    [
        ("CUDA_DEVICE_SM_LIMIT=30", "elastic"),
        ("nvidia.com/gpucores=30 GPU_CORE_UTILIZATION_POLICY=default", "elastic"),
        ("volcano.sh/vgpu-cores=30", "elastic"),
        ("CUDA_DEVICE_SM_LIMIT=30 GPU_CORE_UTILIZATION_POLICY=force", "strict"),
        ("CUDA_DEVICE_SM_LIMIT=30 gpuwarden.io/policy=strict", "strict"),
        ("gpuwarden.io/policy=elastic GPU_CORE_UTILIZATION_POLICY=force", "elastic"),
        ("CUDA_DEVICE_SM_LIMIT=30 GPU_CORE_UTILIZATION_POLICY=disable", None),
        ("CUDA_DEVICE_SM_LIMIT=30 GPU_CORE_UTILIZATION_POLICY=forced", None),
        ("CUDA_DEVICE_SM_LIMIT=30 gpuwarden.io/cores=20", None),
        ("volcano.sh/gpu-core.percentage=30", None),
        ("CUDA_DEVICE_MEMORY_LIMIT=1g", None),
    ],
)
def test_hamis_shares_borrow_unless_forced_or_the_operator_says_not(words, policy):
    assert read(words).limits.policy == policy
    implied = policy == "elastic" and "gpuwarden.io/policy" not in words
    assert read(words, elastic_hami_shares=False).limits.policy == (None if implied else policy)


def test_one_cards_share_borrows_only_there_and_only_if_no_label_says_otherwise():
    requested = read("CUDA_DEVICE_SM_LIMIT_1=30")
    assert (requested.limits.policy, requested.by_card[1].policy) == (None, "elastic")
    assert read("CUDA_DEVICE_SM_LIMIT_1=30 gpuwarden.io/policy=strict").by_card[1].policy is None


@pytest.mark.parametrize(
    ("words", "setting"),
    [
        ("gpuwarden.io/policy=off", "allow_opt_out"),
        ("gpuwarden.io/priority=high", "allow_high_priority"),
        ("CUDA_TASK_PRIORITY=0", "allow_high_priority"),
    ],
)
def test_what_the_operator_forbids_is_not_dropped_in_silence(words, setting):
    forbidden = read(words, **{setting: False})
    assert not forbidden.limits.given() and setting in forbidden.ignored[0]
    assert read(words, **{setting: True}).limits.given()


def test_a_ceiling_below_the_share_is_named_and_the_share_stands():
    requested = read("gpuwarden.io/cores=30 gpuwarden.io/ceiling=20")
    assert requested.limits.given() == {"cores": 30} and "below cores" in requested.problems[0]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.sampled_from([key for key, *_ in (*LABELS, *VARIABLES)]),
    st.text(max_size=6) | st.text("0123456789.%kKmgiB e-²", max_size=24),
)
def test_any_value_is_a_limit_a_problem_or_plainly_none(key, text):
    requested = read_requested({key: text}, {key: text}, DialectSettings())
    figures(requested.limits)
    says_none = key == "nvidia.com/gpu" or not set(text) & set("123456789")
    assert requested.limits.given() or requested.problems or says_none


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("gpuwarden/cores", "gpuwarden.io/cores"),
        ("io.gpuwarden.memory", "gpuwarden.io/memory"),
        ("gpuwardne.io/weight", "gpuwarden.io/weight"),
        ("gpuwarden/mem.main", "gpuwarden.io/memory.main"),
        ("nvidia.com/gpucore", "nvidia.com/gpucores"),
        ("nvidia.com/gpu-memory", "nvidia.com/gpumem"),
        ("nvidia.com/gpumem-percent", "nvidia.com/gpumem-percentage"),
        ("volcano.sh/vgpu-core", "volcano.sh/vgpu-cores"),
        ("GPUWARDEN_CORES", "gpuwarden.io/cores"),
        ("CUDA_DEVICE_MEM_LIMIT", "CUDA_DEVICE_MEMORY_LIMIT"),
        ("CUDA_DEVICE_SM_LIMT_1", "CUDA_DEVICE_SM_LIMIT_1"),
        ("cuda_device_sm_limit", "CUDA_DEVICE_SM_LIMIT"),
    ],
)
def test_a_near_miss_is_named_and_changes_nothing(key, meant):
    labels, variables = ({}, {key: "30"}) if "_" in key else ({key: "30"}, {})
    requested = read_requested(labels, variables, DialectSettings())
    [guess] = requested.misspelt
    assert key in guess and guess.endswith(f" {meant}?")
    assert not (requested.limits.given() or requested.problems or requested.unreadable)


def test_real_names_raise_no_alarm():
    nvidia = """gpu gpu.memory gpu.count gpu.mode gpu.product gpu.present gpu.shared gpu.replicas
        gpu.compute.major pgpu vgpu vgpu-mode mig.config mig-1g.5gb use-gputype numa-bind"""
    volcano = "gpu-num gpu-number gpu-index vgpu-number vgpu-mode vgpu-node vgpu-time task-priority"
    others = """com.nvidia.cudnn.version com.nvidia.volumes.needed com.nvidia.build.id maintainer
        iluvatar.ai/priority hygon.com/dcucores amd.com/gpumem app.kubernetes.io/name memory"""
    variables = """CUDA_VERSION CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER CUDA_DEVICE_MAX_CONNECTIONS
        CUDA_MPS_PINNED_DEVICE_MEM_LIMIT CUDA_DEVICE_MEMORY_SHARED_CACHE CUDA_DEVICE_SM_LIMIT_0
        NVIDIA_VISIBLE_DEVICES NVIDIA_GPU_MEMORY GPUWARDEN_SHIM GPUWARDEN_PORT GPUWARDEN_DIR"""
    labels = [f"nvidia.com/{name}" for name in nvidia.split()] + others.split()
    labels += [f"volcano.sh/{name}" for name in volcano.split()]
    for key in (*labels, *(key for key, *_ in LABELS)):
        assert not read_requested({key: "1"}, {}, DialectSettings()).misspelt
    for key in (*variables.split(), *(key for key, *_ in VARIABLES)):
        assert not read_requested({}, {key: "1"}, DialectSettings()).misspelt
