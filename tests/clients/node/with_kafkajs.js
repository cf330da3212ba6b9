// Drives KafkaJS, as tests/clients/README.md describes.
"use strict";

const { randomUUID } = require("node:crypto");
const { once } = require("node:events");
const { text } = require("node:stream/consumers");
const { CompressionTypes, Kafka, Partitioners, logLevel } = require("kafkajs");

const CODECS = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP };
const HEARTBEAT_MS = 200;

const fromWord = (word) => (word === "-" ? null : Buffer.from(word, "hex"));
const toWord = (data) => (data === null ? "-" : data.toString("hex"));

function connect(address, clientId) {
  // The library's own logger writes warnings to standard output.
  const logCreator = () => (entry) => console.error(entry.log);
  return new Kafka({ brokers: [address], clientId, logLevel: logLevel.WARN, logCreator });
}

function parse(line) {
  const [partition, key, value, ...words] = line.split(" ");
  const headers = {};
  for (let i = 0; i < words.length; i += 2) {
    (headers[words[i]] ??= []).push(fromWord(words[i + 1]));
  }
  const message = { key: fromWord(key), value: fromWord(value), headers };
  return partition === "-" ? message : { ...message, partition: Number(partition) };
}

function print({ partition, message }) {
  const headers = Object.entries(message.headers).flatMap(([name, values]) =>
    [values].flat().map((value) => `${name} ${toWord(value)}`),
  );
  console.log([partition, toWord(message.key), toWord(message.value), ...headers].join(" "));
}

// The library tells only where each partition's batch begins, so its choices are noted.
async function produce(address, topic, codec) {
  const messages = (await text(process.stdin)).trimEnd().split("\n").map(parse);
  const usual = Partitioners.DefaultPartitioner();
  const chosen = new Map();
  const createPartitioner = () => (question) => {
    chosen.set(question.message, usual(question));
    return chosen.get(question.message);
  };
  const producer = connect(address).producer({ createPartitioner });

  await producer.connect();
  const batches = await producer.send({ topic, messages, compression: CODECS[codec] });
  await producer.disconnect();
  const next = Object.fromEntries(batches.map((each) => [each.partition, Number(each.baseOffset)]));
  for (const partition of messages.map((message) => chosen.get(message))) {
    console.log(`${partition} ${next[partition]++}`);
  }
}

async function join(address, topic, groupId, name, eachMessage) {
  const consumer = connect(address, name).consumer({
    groupId,
    heartbeatInterval: HEARTBEAT_MS,
    maxWaitTimeInMs: HEARTBEAT_MS,
  });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({ eachMessage });
  return consumer;
}

// The library cannot consume without a group, so this is one of its own.
async function consume(address, topic, _partitions, count) {
  let left = Number(count);
  let finish;
  const finished = new Promise((resolve) => (finish = resolve));
  const consumer = await join(address, topic, randomUUID(), "kafkajs", async (each) => {
    print(each);
    if (--left === 0) finish();
  });
  await finished;
  await consumer.disconnect();
}

async function member(address, topic, group, name) {
  const consumer = await join(address, topic, group, name, async (each) => print(each));
  await once(process.stdin.resume(), "end");
  await consumer.disconnect();
}

const [command, ...words] = process.argv.slice(2);
({ produce, consume, member })[command](...words);
