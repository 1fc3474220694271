FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/ctxfold && /opt/ctxfold/bin/pip install --no-cache-dir '/source[postgres]'

FROM python:3.11-slim
COPY --from=build /opt/ctxfold /opt/ctxfold
RUN useradd --uid 10001 --home-dir /data ctxfold && install -d -o ctxfold -m 700 /data
ENV PATH=/opt/ctxfold/bin:$PATH
USER ctxfold
WORKDIR /data
VOLUME /data
EXPOSE 8787
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8787/ctxfold/health')"]
ENTRYPOINT ["ctxfold"]
CMD ["serve", "--host", "0.0.0.0"]
