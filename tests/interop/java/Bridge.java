import com.alibaba.fastjson.JSON;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.Base64;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.common.message.MessageQueue;
import py4j.GatewayServer;

/** Lets the tests call Apache's classes through Py4J. Compiled against each client version. */
public class Bridge {
    public static void main(String[] args) {
        new GatewayServer.GatewayServerBuilder()
            .javaPort(Integer.parseInt(args[0]))
            .authToken(System.getenv("BRIDGE_TOKEN"))
            .build()
            .start();
        System.out.println("bridge ready");
    }

    /** Calls a setter. Enums are given by name, as they moved between packages in 5.0. */
    @SuppressWarnings({"unchecked", "rawtypes"})
    public static void set(Object bean, String property, Object value) throws Exception {
        for (Method method : bean.getClass().getMethods()) {
            boolean matches = method.getName().equalsIgnoreCase("set" + property) && method.getParameterCount() == 1;
            if (matches && method.getParameterTypes()[0] != Collection.class) { // setKeys has both.
                Class type = method.getParameterTypes()[0];
                method.invoke(bean, type.isEnum() ? Enum.valueOf(type, (String) value) : value);
                return;
            }
        }
        throw new NoSuchMethodException(bean.getClass() + " has no setter for " + property);
    }

    /** Any result as standard JSON. Bytes are Base64, and a queue as a key is "topic@id". */
    public static String json(Object value) throws IllegalAccessException {
        return JSON.toJSONString(plain(value));
    }

    static Object plain(Object value) throws IllegalAccessException {
        if (value == null || value instanceof Number || value instanceof Boolean) {
            return value;
        }
        if (value instanceof byte[] bytes) {
            return Base64.getEncoder().encodeToString(bytes);
        }
        if (value instanceof InetSocketAddress address) {
            return address.getAddress().getHostAddress() + ":" + address.getPort();
        }
        if (value instanceof Collection<?> items) {
            List<Object> list = new ArrayList<>();
            for (Object item : items.toArray()) {
                list.add(plain(item));
            }
            return list;
        }
        if (value instanceof Map<?, ?> entries) {
            Map<String, Object> map = new LinkedHashMap<>();
            for (Map.Entry<?, ?> entry : entries.entrySet()) {
                map.put(key(entry.getKey()), plain(entry.getValue()));
            }
            return map;
        }
        boolean isBean = value.getClass().getName().startsWith("org.apache.rocketmq.");
        return isBean && !(value instanceof Enum) ? fields(value) : value.toString();
    }

    static Map<String, Object> fields(Object bean) throws IllegalAccessException {
        Map<String, Object> map = new LinkedHashMap<>();
        for (Class<?> type = bean.getClass(); type != Object.class; type = type.getSuperclass()) {
            for (Field field : type.getDeclaredFields()) {
                if (!Modifier.isStatic(field.getModifiers())) {
                    field.setAccessible(true);
                    map.put(field.getName(), plain(field.get(bean)));
                }
            }
        }
        return map;
    }

    private static String key(Object key) {
        return key instanceof MessageQueue queue ? queue.getTopic() + "@" + queue.getQueueId() : key.toString();
    }
}
