from layerdiff import TargetSpec

SPECS = [
    TargetSpec(
        name="chain-runner",
        summary="runs chains",
        backend="chain_backend:ChainRunner",
        model_forms=["chain"],
    )
]
