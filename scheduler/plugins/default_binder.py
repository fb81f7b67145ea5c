from scheduler.framework import Binding, BindPlugin


class DefaultBinder(BindPlugin):
    """Posts the Binding."""

    async def bind(self, binding: Binding) -> None:
        await binding.api.bind(binding.pod, binding.node_name)
