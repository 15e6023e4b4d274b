from tests.sandbox.support import private_docker, sandbox

__all__ = ["private_docker", "sandbox"]
