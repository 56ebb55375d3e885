# An image with the packages that the guide's functions import. It knows nothing of
# hotpin, which `PYTHON_IMAGE=my-functions make compose-up` adds; see docs/operating.md.
FROM python:3.13-slim-bookworm
RUN pip install --no-cache-dir scikit-learn pillow
