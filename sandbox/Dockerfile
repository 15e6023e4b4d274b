# Adds what hooks need to any base that has python3 (3.11 or later).
# build.py supplies `packages`: pydantic, the kernel bindings, and the guest side of envharness.
ARG BASE
FROM ${BASE}
USER 0
COPY packages /opt/envharness
RUN (python3 -c "import ctypes; ctypes.CDLL('libseccomp.so.2')" \
        || (apt-get update && apt-get install -y libseccomp2) \
        || dnf install -y libseccomp \
        || apk add libseccomp) \
    && python3 -m compileall -q /opt/envharness \
    && (python3 -m compileall -q -x 'site-packages|dist-packages|/tests?/' \
        "$(python3 -c 'import os; print(os.path.dirname(os.__file__))')" || true) \
    && PYTHONPATH=/opt/envharness python3 -S -c "import envharness.layers.guest, pyseccomp"
USER 65534:65534
