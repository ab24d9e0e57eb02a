// The least that a broker could do: split frames, checksum bodies, append them, answer.
// It indexes nothing and takes only the opaque from a header. Its rate shows how fast the
// generator can go.  Usage: floor PORT FILE
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "link.h"

// The processor's CRC-32C costs about what a well-tuned CRC-32 does, and needs no library.
#if defined(__x86_64__)
#pragma GCC target("sse4.2")
#define CRC_STEP __builtin_ia32_crc32di
#else
#pragma GCC target("+crc")
#include <arm_acle.h>
#define CRC_STEP __crc32cd
#endif

// As long as a broker's answer, so that the generator has as much to read.
static const char REPLY[] =
    "{\"code\":0,\"extFields\":{\"queueId\":\"0\",\"transactionId\":"
    "\"00000000000000000000000000000000\",\"msgId\":\"00000000000000000000000000000000\","
    "\"TRACE_ON\":\"true\",\"MSG_REGION\":\"DefaultRegion\",\"queueOffset\":\"0\"},\"flag\":1,"
    "\"language\":\"JAVA\",\"opaque\":0000000000,\"serializeTypeCurrentRPC\":\"JSON\","
    "\"version\":513}";
enum { OPAQUE_DIGITS = 10 };  // The generator's always have ten.

static uint32_t checksum(const char *bytes, size_t size) {
    uint64_t sum = 0, word;
    for (; size >= 8; bytes += 8, size -= 8) {
        memcpy(&word, bytes, 8);
        sum = CRC_STEP(sum, word);
    }
    word = 0;
    memcpy(&word, bytes, size);
    return CRC_STEP(sum, word);
}

static void serve(Link *link, int log) {
    static Buffer records;
    const size_t opaque_from_end = strlen(strstr(REPLY, "\"opaque\":") + strlen("\"opaque\":"));
    Frame frame;
    for (records.size = 0; link_next_frame(link, &frame);) {
        const char *opaque = header_field(&frame, "\"opaque\":");
        if (!opaque || opaque + OPAQUE_DIGITS > frame.body) fail("A request has no opaque.");
        char *record = buffer_extend(&records, 8 + frame.body_size);
        write_u32(record, frame.body_size);
        write_u32(record + 4, checksum(frame.body, frame.body_size));
        memcpy(record + 8, frame.body, frame.body_size);
        link_put_frame(link, REPLY, "");
        memcpy(link->out.data + link->out.size - opaque_from_end, opaque, OPAQUE_DIGITS);
    }
    if (write(log, records.data, records.size) != (ssize_t)records.size) fail("Cannot append: %m");
    link_flush(link);
}

int main(int count, char **arguments) {
    if (count != 3) fail("Usage: floor PORT FILE");
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(atoi(arguments[1])),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int log = open(arguments[2], O_WRONLY | O_CREAT | O_APPEND, 0644);
    int listener = socket(AF_INET, SOCK_STREAM, 0), poller = epoll_create1(0);
    if (log < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) ||
        listen(listener, 128) ||
        epoll_ctl(poller, EPOLL_CTL_ADD, listener, &(struct epoll_event){.events = EPOLLIN}))
        fail("Cannot start: %m");
    fputs("ready\n", stderr);
    for (;;) {
        struct epoll_event events[64];
        int ready = epoll_wait(poller, events, 64, -1);
        for (int i = 0; i < ready; i++) {
            Link *link = events[i].data.ptr;
            if (!link) {
                link_open(allocate(1, sizeof(Link)), accept(listener, NULL, NULL), poller);
            } else if (link_read(link)) {
                serve(link, log);
            } else {
                link_close(link);
                free(link);
            }
        }
    }
}
