from programs import allocator
from waiting import eventually


def test_the_list_shows_a_tenant_as_its_own_route_does_straight_after_each_change(rig):
    def limits(view: dict) -> tuple:
        return view["limits"], view["gpu_limits"], view["gpus"][0]["limits"]

    rig.start_agent()
    rig.run("--name job --cores 30 --memory 1Gi", allocator)
    eventually(lambda: rig.use("job") and rig.tenants() == [rig.tenant("job")])
    for change in ({"cores": 40}, {"cores": 50, "gpu": 0}, {"cores": 60, "gpu": 0}):
        answer = rig.set("job", **change)
        (listed,) = rig.tenants()
        assert limits(listed) == limits(answer)
        assert listed["gpus"][0]["limits"]["cores"] == change["cores"]
